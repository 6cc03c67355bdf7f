#include <fmt/core.h>

#include "policy/base/json.h"
#include "policy/base/spelling.h"
#include "policy/base/text.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/find_sandbox.h"
#include "tools/devgate/policy/trace_copy.h"

namespace devgate::cli {
namespace {

Result<int> record(const common::Arguments& arguments) {
  const std::string path = arguments.one("FILE");
  const auto limit = arguments.has("--max-size") ? parse_quantity(arguments.one("--max-size"))
                                                 : kDefaultTraceLimit;
  if (!limit) return fail("--max-size: expected a size such as 512MiB");
  const os::UniqueFd file = TRY(create_trace_file(path));
  // The file is made first, since with --wait the container is held back during the next call.
  os::UniqueFd stream = TRY(attach_to(arguments));
  const os::UniqueFd stop = TRY(catch_stop());
  fmt::print(stderr, "devgate: recording until the sandbox ends; Ctrl-C stops it\n");
  const uint64_t entries = TRY(copy_trace(std::move(stream), file.get(), path, *limit, stop.get()));
  common::print(arguments.has("--json")
                    ? json_document("trace", {{"file", path}, {"entries", entries}})
                    : fmt::format("{}: {} entries\n", printable(path), entries));
  return common::kNoFindings;
}

}  // namespace

common::Command record_command() {
  return {"record",
          "Keep a trace of a running sandbox or container (root only)",
          {sandbox_operand(),
           {"FILE", "FILE", "Where to write the trace", false, true},
           wait_option(),
           {"--max-size", "SIZE", "Stop at this size (default: 4GiB)"},
           common::no_daemon_option(),
           common::json_option()},
          &record,
          "Example:\n  devgate policy record 4f2a9c job.trace"};
}

}  // namespace devgate::cli
