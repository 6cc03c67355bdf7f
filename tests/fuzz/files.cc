// Profiles, policies and traces: what is read from files that a tenant may have written.
#include "proxy/os/files.h"

#include <ranges>

#include "drivers/review.h"
#include "policy/outline.h"
#include "policy/review/portrait.h"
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
