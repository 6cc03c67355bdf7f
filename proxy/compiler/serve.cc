#include "proxy/compiler/serve.h"

#include <fmt/core.h>

#include <cstdlib>

#include "drivers/families.h"
#include "policy/base/spelling.h"
#include "policy/rules/narrowing.h"
#include "proxy/compiler/confine.h"
#include "proxy/compiler/lease_settings.h"
#include "proxy/compiler/protocol.h"
#include "proxy/compiler/summary.h"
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

Result<policy::Sources> read_sources(Reader& in) {
  policy::Sources sources;
  TRY(read_files(in, sources.profiles));
  TRY(read_files(in, sources.policies));
  return sources;
}

std::string encode_summary(const PolicySummary& summary) {
  Writer out;
  out.canonical_policy(summary.in_force).text(summary.digest).text(summary.text).text(summary.json);
  return out.texts(summary.applied).texts(summary.unreachable).bytes();
}

Result<std::string> do_check(Reader& in) {
  const std::string tenant = TRY(in.text());
  policy::Sources sources = TRY(read_sources(in));
  const auto wide = TRY(policy::Catalog::load_lazily(sources));
  TRY(read_files(in, sources.policies));
  const auto narrow = TRY(policy::Catalog::load_lazily(sources));
  if (const Result<> narrows = policy::check_narrowing(*wide, *narrow, &drivers::only_restricts);
      !narrows) {
    return fail(fmt::format("a policy can only narrow what tenant {} has: {}", tenant,
                            narrows.error().message));
  }
  for (const policy::Policy& policy : narrow->policies()) TRY(drivers::check_rules(policy));
  Writer out;
  TRY(encode_lease_settings(*wide, *narrow, out));
  return out.bytes();
}

Result<std::string> do_summarize_start(Reader& in) {
  const std::vector<std::string> profiles = TRY(in.texts());
  const auto catalog = TRY(policy::Catalog::load(TRY(read_sources(in)), profiles));
  return encode_summary(summarize_start(*catalog, profiles));
}

Result<std::string> do_summarize_reload(Reader& in) {
  ReloadedSandbox sandbox;
  sandbox.id = TRY(in.text());
  sandbox.profiles = TRY(in.texts());
  sandbox.in_force = TRY(in.canonical_policy());
  sandbox.within_first = TRY(in.number()) != 0;
  const auto first = TRY(policy::Catalog::load(TRY(read_sources(in)), sandbox.profiles));
  const auto wanted = TRY(policy::Catalog::load(TRY(read_sources(in)), sandbox.profiles));
  return encode_summary(summarize_reload(*first, *wanted, sandbox));
}

Result<std::string> do_job() {
  if (const Result<> confined = confine(); !confined)
    return fail("the policy compiler did not start: " + confined.error().message);
  const std::string job =
      TRY(explain(os::read_all(os::UniqueFd(kJobFile).get()), "reading the job"));
  Reader in(job);
  switch (TRY(in.number())) {
    case kCheck:
      return do_check(in);
    case kSummarizeStart:
      return do_summarize_start(in);
    case kSummarizeReload:
      return do_summarize_reload(in);
    default:
      return fail("devgate-compile is of another release; restart devgated");
  }
}

}  // namespace

void serve() {
  const Result<std::string> answer = do_job();
  std::ignore = os::write_all(
      kAnswerSocket, answer ? kAccepted + *answer : kRefused + full_message(answer.error()));
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::compiler
