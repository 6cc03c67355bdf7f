#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/comparison.h"
#include "tools/devgate/policy/load.h"

namespace devgate::cli {
namespace {

Result<int> replay(const common::Arguments& arguments) {
  const auto catalog = TRY(compile(TRY(chosen_sources(arguments))));
  std::vector<TraceFile> traces;
  for (const std::string& path : arguments.all("TRACE"))
    traces.push_back(TRY(TraceFile::open(path)));
  TRY(leave_root());
  Comparison comparison;
  bool is_cut_short = false;
  for (const TraceFile& trace : traces) {
    trace::Reader reader = TRY(trace.read());
    TRY(replay_trace(reader, *catalog, trace.size(), [&](const ReplayedRequest& replayed) {
      comparison.add(replayed, difference_of(replayed), reader.frames().name());
      return true;
    }));
    warn_if_partial(reader);
    is_cut_short |= reader.is_cut_short();
  }
  common::print(arguments.has("--json") ? comparison.json() : comparison.text());
  return comparison.differs() || is_cut_short ? common::kFindings : common::kNoFindings;
}

}  // namespace

common::Command replay_command() {
  return {"replay",
          "Show what a policy would have refused in a trace",
          {{"TRACE", "TRACE", "From `run --record` or `policy record`", true, true},
           policy_option(),
           profiles_option(),
           common::json_option()},
          &replay,
          "Example:\n  devgate policy replay job.trace --policy strict.policy.toml"};
}

}  // namespace devgate::cli
