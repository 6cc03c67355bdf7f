#include "tools/devgate/selftest/selftest.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <ctime>

#include "proxy/os/print_error.h"
#include "tools/common/with_sandbox.h"
#include "tools/devgate/selftest/runner.h"

namespace devgate::selftest {
namespace {

namespace fs = std::filesystem;

std::string default_name(std::string spec) {
  std::ranges::replace_if(spec, [](unsigned char each) { return std::isalnum(each) == 0; }, '-');
  spec.erase(0, spec.find_first_not_of('-'));
  return fmt::format("devgate-selftest-{}-{:%Y%m%dT%H%M%SZ}.json", spec,
                     fmt::gmtime(std::time(nullptr)));
}

// A hand-over can take minutes, so the report's path is checked before the test.
Result<> check_writable(const fs::path& file) {
  std::error_code error;
  if (fs::is_directory(file, error))
    return fail(file.native() + ": is a directory; name a file for the report");
  const fs::path asked = fs::exists(file, error) ? file : file.parent_path() / ".";
  TRY(explain(sys(::access(asked.c_str(), W_OK)), file.native()));
  return {};
}

// Only a file that the operator has named is ever replaced.
SysResult<> save(const std::string& path, const std::string& text, bool named) {
  const os::UniqueFd file =
      TRY(os::open_file(path, O_WRONLY | O_CREAT | (named ? O_TRUNC : O_EXCL), 0644));
  return os::write_all(file.get(), text);
}

}  // namespace

Result<int> run(const common::Arguments& arguments) {
  const std::string spec = arguments.one("SPEC");
  if (spec.empty()) return fail("name a device: devgate selftest SPEC");
  std::optional<Place> place;
  if (arguments.has("--marker")) place = TRY(parse_place(arguments.one("--marker")));
  const std::string named = arguments.one("--output");
  const std::string path = named.empty() ? default_name(spec) : named;
  TRY(check_writable(path));

  if (arguments.has("--tenant")) TRY(broker::check_tenant_name(arguments.one("--tenant")));
  const broker::SandboxRequest request =
      TRY(common::request_for({.devices = {spec},
                               .policies = arguments.all("--policy"),
                               .profiles = arguments.one("--profiles"),
                               .audit = arguments.one("--audit"),
                               .tenant = arguments.one("--tenant")}));
  const std::unique_ptr<common::Admin> admin =
      TRY(common::find_admin(arguments.has("--no-daemon")));
  const Report report = TRY(test_device(*admin, request, place));

  common::print(arguments.has("--json") ? report.json() : report.text());
  const int code =
      TRY(common::flush_output(report.passed() ? common::kNoFindings : common::kFindings));
  TRY(explain(save(path, report.json(), !named.empty()), path));
  os::print_error("devgate: the report is in " + path);
  return code;
}

}  // namespace devgate::selftest
