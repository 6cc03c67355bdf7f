#include "policy/base/cast.h"
#include "tests/unit/support/policies.h"
#include "tests/unit/support/property.h"

namespace devgate::test {
namespace {

constexpr uint64_t kMax = ~uint64_t{0};

// The argument of the toy's SET. The gap shows a field that is read too wide.
struct Set {
  uint8_t a = 0;
  uint8_t gap = 0xff;
  uint16_t b = 0;
  uint32_t c = 0;
  uint64_t start = 0;
  uint64_t length = 0;
};

class Requirement {
 public:
  explicit Requirement(const std::string& body)
      : toy_(toy_sources({"[toy.require.r]\nreason = 'r'\nioctls = ['SET']\n" + body})) {}

  Checked<> decide(const Set& set) const {
    return toy_.policy().decide_argument(toy_.ioctl("SET"), bytes_of(set));
  }
  bool holds(const Set& set) const { return decide(set).has_value(); }

 private:
  Loaded toy_;
};

TEST_CASE("Field check: a range includes both of its ends", "[policy]") {
  const Requirement range("field = 'a'\nrange = [2, 5]");
  CHECK_FALSE(range.holds({.a = 1}));
  CHECK(range.holds({.a = 2}));
  CHECK(range.holds({.a = 5}));
  CHECK_FALSE(range.holds({.a = 6}));
  const Requirement high("field = 'start'\nrange = ['0x8000000000000000', '0xffffffffffffffff']");
  CHECK_FALSE(high.holds({.start = 0x7fff'ffff'ffff'ffff}));
  CHECK(high.holds({.start = 0x8000'0000'0000'0000}));
  CHECK(high.holds({.start = kMax}));
}

TEST_CASE("Field check: a mask allows any subset of its bits", "[policy]") {
  const Requirement mask("field = 'start'\nmask = 0x15");
  CHECK(mask.holds({.start = 0}));
  CHECK(mask.holds({.start = 0x15}));
  CHECK_FALSE(mask.holds({.start = 0x2}));
  CHECK_FALSE(mask.holds({.start = 0x8000'0000'0000'0015}));
}

TEST_CASE("Field check: values are compared at the field's full width", "[policy]") {
  const Requirement values("field = 'b'\nvalues = [1, 65535]");
  CHECK(values.holds({.b = 1, .c = 7}));
  CHECK(values.holds({.b = 65535}));
  CHECK_FALSE(values.holds({.b = 0}));
  CHECK_FALSE(values.holds({.b = 0x101}));
  CHECK_FALSE(Requirement("field = 'b'\nvalues = []").holds({}));
}

TEST_CASE("Field check: a tuple matches one whole row", "[policy]") {
  const Requirement tuples("fields = ['c', 'a']\ntuples = [[1, 2], [3, 4]]\nerrno = 'ERANGE'");
  CHECK(tuples.holds({.a = 2, .c = 1}));
  CHECK(tuples.holds({.a = 4, .c = 3}));
  CHECK_FALSE(tuples.holds({.a = 1, .c = 2}));
  CHECK(verdict(tuples.decide({.a = 4, .c = 1})) == "r ERANGE");
  CHECK(detail_of(tuples.decide({.a = 4, .c = 1})) == "c=0x1 a=0x4");
}

TEST_CASE("Field check: alignment need not be a power of two", "[policy]") {
  const Requirement align("field = 'c'\nalign = 24");
  CHECK(align.holds({.c = 0}));
  CHECK(align.holds({.c = 72}));
  CHECK_FALSE(align.holds({.c = 23}));
  CHECK_FALSE(align.holds({.c = 32}));
}

TEST_CASE("Field check: a span lies within its bounds and never wraps", "[policy]") {
  const Requirement within("fields = ['start', 'length']\nwithin = [16, 32]");
  CHECK(within.holds({.start = 16, .length = 16}));
  CHECK(within.holds({.start = 32, .length = 0}));
  CHECK_FALSE(within.holds({.start = 15, .length = 1}));
  CHECK_FALSE(within.holds({.start = 16, .length = 17}));
  CHECK_FALSE(within.holds({.start = 33, .length = 0}));
  CHECK_FALSE(within.holds({.start = 20, .length = kMax}));
  CHECK_FALSE(within.holds({.start = kMax, .length = 20}));
}

TEST_CASE("Field check: within agrees with 128-bit arithmetic", "[policy][property]") {
  check_property(2000, [] {
    // Near 0, 2^63 and 2^64, where sums wrap.
    const auto edge = [] { return (pick(0, 2) << 63) + pick(0, 16) - 8; };
    const uint64_t one = edge();
    const uint64_t other = edge();
    const Extent bounds{std::min(one, other), std::max(one, other)};
    const policy::Tuple span{edge(), edge()};
    const bool inside = span[0] >= bounds.start && __uint128_t{span[0]} + span[1] <= bounds.end;
    RC_ASSERT(policy::SpanWithin{bounds}.holds(span) == inside);
  });
}

}  // namespace
}  // namespace devgate::test
