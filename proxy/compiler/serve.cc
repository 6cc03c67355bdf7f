#include "proxy/compiler/serve.h"

#include <fmt/core.h>

#include <cstdlib>

#include "drivers/families.h"
#include "policy/narrowing.h"
#include "policy/spelling.h"
#include "proxy/compiler/confine.h"
#include "proxy/compiler/protocol.h"
#include "proxy/compiler/report.h"
#include "proxy/compiler/terms.h"
#include "proxy/os/files.h"

namespace devgate::compiler {
namespace {

Result<> read_files(Reader& in, std::vector<Source>& files) {
  for (uint64_t left = TRY(in.number()); left > 0; --left) {
    Source& file = files.emplace_back();
    file.name = TRY(in.text());
    file.text = TRY(in.text());
    file.shipped = TRY(in.number()) != 0;
  }
  return {};
}

Result<Sources> read_sources(Reader& in) {
  Sources sources;
  TRY(read_files(in, sources.profiles));
  TRY(read_files(in, sources.policies));
  return sources;
}

std::string bytes_of_report(const PolicyReport& report) {
  Writer out;
  out.outline(report.in_force).text(report.digest).text(report.text).text(report.json);
  return out.texts(report.applied).texts(report.unreachable).bytes();
}

Result<std::string> do_check(Reader& in) {
  const std::string tenant = TRY(in.text());
  Sources sources = TRY(read_sources(in));
  const auto wide = TRY(Catalog::load_lazily(sources));
  TRY(read_files(in, sources.policies));
  const auto narrow = TRY(Catalog::load_lazily(sources));
  if (const Result<> narrows = check_narrowing(*wide, *narrow, &only_restricts); !narrows) {
    return fail(fmt::format("a policy can only narrow what tenant {} has: {}", tenant,
                            narrows.error().message));
  }
  for (const Policy& policy : narrow->policies()) TRY(check_rules(policy));
  Writer out;
  TRY(write_terms(*wide, *narrow, out));
  return out.bytes();
}

Result<std::string> do_report_start(Reader& in) {
  const std::vector<std::string> profiles = TRY(in.texts());
  const auto catalog = TRY(Catalog::load(TRY(read_sources(in)), profiles));
  return bytes_of_report(report_start(*catalog, profiles));
}

Result<std::string> do_report_reload(Reader& in) {
  ReloadedSandbox sandbox;
  sandbox.id = TRY(in.text());
  sandbox.profiles = TRY(in.texts());
  sandbox.in_force = TRY(in.outline());
  sandbox.within_first = TRY(in.number()) != 0;
  const auto first = TRY(Catalog::load(TRY(read_sources(in)), sandbox.profiles));
  const auto wanted = TRY(Catalog::load(TRY(read_sources(in)), sandbox.profiles));
  return bytes_of_report(report_reload(*first, *wanted, sandbox));
}

Result<std::string> do_job() {
  if (const Result<> confined = confine(); !confined)
    return fail("the policy compiler did not start: " + confined.error().message);
  const std::string job = TRY(explain(read_all(UniqueFd(kJobFile).get()), "reading the job"));
  Reader in(job);
  switch (TRY(in.number())) {
    case kCheck:
      return do_check(in);
    case kReportStart:
      return do_report_start(in);
    case kReportReload:
      return do_report_reload(in);
    default:
      return fail("devgate-compile is of another release; restart devgated");
  }
}

}  // namespace

void serve() {
  const Result<std::string> answer = do_job();
  std::ignore =
      write_all(kAnswerSocket, answer ? kAccepted + *answer : kRefused + in_full(answer.error()));
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::compiler
