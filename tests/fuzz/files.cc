// Profiles, policies, traces and the policy compiler's answers: bytes that a tenant may have
// chosen.
#include "proxy/os/files.h"

#include <algorithm>
#include <ranges>

#include "drivers/review.h"
#include "policy/review/report.h"
#include "policy/rules/canonical_policy.h"
#include "proxy/compiler/client.h"
#include "proxy/compiler/lease_settings.h"
#include "proxy/worker/trace/reader.h"
#include "proxy/worker/trace/replayer.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

// The input is files with a form feed between each two. A policy's first letter is P.
TEST_CASE("policy") {
  fuzz([](Input& input) {
    policy::Sources sources;
    for (const auto& part : std::views::split(input.rest(), '\f')) {
      std::string text(part.begin(), part.end());
      const bool is_policy = text.starts_with('P');
      (is_policy ? sources.policies : sources.profiles)
          .push_back({"f.toml", text.substr(is_policy ? 1 : 0)});
    }
    const auto catalog = policy::Catalog::load(sources);
    if (!catalog) {
      REQUIRE(!catalog.error().message.empty());
      return;
    }
    for (const policy::Policy& policy : (*catalog)->policies()) {
      if (!drivers::make_guard(policy)) continue;
      std::ignore = review::findings_in(policy);
      const review::PolicyReporter reporter(std::array{&policy}, "",
                                            review::PolicyReporter::Audience::kOperator);
      REQUIRE(reporter.html().find("<script") == std::string::npos);
      REQUIRE(reporter.text().find('\x1b') == std::string::npos);
      for (const review::Widening& widening : review::widenings_between(policy, policy))
        REQUIRE(!widening.is_certain);
    }
  });
}

bool is_plain_text(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
}

// Root reads these answers, from a compiler that a tenant's policy may have taken over. Some start
// well-formed, so that the later checks are reached.
TEST_CASE("compiler") {
  const auto catalog = load(shipped());
  std::vector<std::string> names;
  for (const policy::Policy& policy : catalog->policies()) names.push_back(policy.profile.name);
  fuzz([&](Input& input) {
    compiler::Writer start;
    if (const uint64_t shape = input.below(3); shape == 1) {
      const std::string name = input.one_of(names);
      start.canonical_policy({{name, std::string(input.rest())}});
    } else if (shape == 2) {
      start.canonical_policy({}).text(policy::digest_of({}));
      for (int part = 0; part < 2; ++part) start.text(input.text(input.below(8)));
    }
    const std::string answer = start.bytes() + std::string(input.rest());
    compiler::Reader in(answer);
    if (const auto terms = compiler::decode_lease_settings(*catalog, in))
      REQUIRE(is_plain_text(terms->text));
    if (const auto report = compiler::read_summary(answer))
      REQUIRE(is_plain_text(report->digest + report->text + report->json));
  });
}

Result<> replay(std::string_view bytes, const policy::Catalog& catalog) {
  const os::UniqueFd file = os::memfd_holding(bytes).value();
  trace::Reader reader = TRY(trace::Reader::open({file.get(), "trace"}));
  const auto replayer = TRY(trace::Replayer::make(reader.header().sandbox, catalog));
  while (const trace::Entry* entry = TRY(reader.next())) {
    if (entry->kind == trace::Entry::Kind::kRequest) {
      TRY(replayer->replay(*entry));
    } else {
      replayer->follow(*entry);
    }
  }
  return {};
}

TEST_CASE("trace") {
  const auto catalog = load(shipped());
  fuzz([&](Input& input) {
    const Result<> replayed = replay(input.rest(), *catalog);
    REQUIRE((replayed || !replayed.error().message.empty()));
  });
}

}  // namespace
}  // namespace devgate::test
