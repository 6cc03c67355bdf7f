// Profiles, policies, traces and the policy compiler's answers: bytes that a tenant may have
// chosen.
#include "proxy/os/files.h"

#include <algorithm>
#include <ranges>

#include "drivers/review.h"
#include "policy/outline.h"
#include "policy/review/portrait.h"
#include "proxy/compiler/client.h"
#include "proxy/compiler/terms.h"
#include "proxy/trace/reader.h"
#include "proxy/trace/rehearsal.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/policies.h"

namespace devgate::test {
namespace {

// The input is files with a form feed between each two. A policy's first letter is P.
TEST_CASE("policy") {
  fuzz([](Input& input) {
    Sources sources;
    for (const auto& part : std::views::split(input.rest(), '\f')) {
      std::string text(part.begin(), part.end());
      const bool is_policy = text.starts_with('P');
      (is_policy ? sources.policies : sources.profiles)
          .push_back({"f.toml", text.substr(is_policy ? 1 : 0)});
    }
    const auto catalog = Catalog::load(sources);
    if (!catalog) {
      REQUIRE(!catalog.error().message.empty());
      return;
    }
    for (const Policy& policy : (*catalog)->policies()) {
      if (!make_guard(policy)) continue;
      std::ignore = review::findings_in(policy);
      const review::Portraits portrait(std::array{&policy}, "", review::Portraits::For::kOperator);
      REQUIRE(portrait.html().find("<script") == std::string::npos);
      REQUIRE(portrait.text().find('\x1b') == std::string::npos);
      for (const review::Gain& gain : review::gains_between(policy, policy))
        REQUIRE(!gain.is_certain);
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
  for (const Policy& policy : catalog->policies()) names.push_back(policy.profile.name);
  fuzz([&](Input& input) {
    compiler::Writer start;
    if (const uint64_t shape = input.below(3); shape == 1) {
      const std::string name = input.one_of(names);
      start.outline({{name, std::string(input.rest())}});
    } else if (shape == 2) {
      start.outline({}).text(digest_of({}));
      for (int part = 0; part < 2; ++part) start.text(input.text(input.below(8)));
    }
    const std::string answer = start.bytes() + std::string(input.rest());
    compiler::Reader in(answer);
    if (const auto terms = compiler::read_terms(*catalog, in)) REQUIRE(is_plain_text(terms->text));
    if (const auto report = compiler::read_report(answer))
      REQUIRE(is_plain_text(report->digest + report->text + report->json));
  });
}

Result<> replay(std::string_view bytes, const Catalog& catalog) {
  const UniqueFd file = memfd_holding(bytes).value();
  trace::Reader reader = TRY(trace::Reader::open({file.get(), "trace"}));
  const auto rehearsal = TRY(trace::Rehearsal::make(reader.header().sandbox, catalog));
  while (const trace::Entry* entry = TRY(reader.next())) {
    if (entry->kind == trace::Entry::Kind::kRequest) {
      TRY(rehearsal->judge(*entry));
    } else {
      rehearsal->follow(*entry);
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
