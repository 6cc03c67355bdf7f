// Named structs, cases, statuses and returned descriptors, on a toy profile.
#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

using Catch::Matchers::Contains;

constexpr std::string_view kTypes = R"(
[struct.leaf]
size = 16
field.fd = { offset = 0, type = "u32", descriptor = "main", optional = true }
field.flags = { offset = 4, type = "u32", set_bits = 2 }
field.data = { offset = 8, type = "u64" }
pointer.data = { address = "data", direction = "out", element_size = 4 }
[struct.branch]
size = 16
field.leaves = { offset = 0, type = "u64" }
field.count = { offset = 8, type = "u32" }
field.level = { offset = 12, type = "u32" }
pointer.leaves = { address = "leaves", direction = "inout", to = "leaf", count = "count", max_size = 2048 }
[ioctl.MUX]
on = "main"
request = 4
argument = "inout"
size = 16
field.kind = { offset = 0, type = "u32" }
field.status = { offset = 4, type = "u32" }
field.args = { offset = 8, type = "u64" }
pointer.args = { address = "args", direction = "inout" }
select = "kind"
status = { field = "status", refused = 9 }
case.TREE = { value = 1, to = "branch" }
case.BARE = { value = 2, size = 0 }
case.SHUT = { value = 3, size = 8 }
[ioctl.EXPORT]
on = "main"
request = 5
argument = "inout"
size = 4
field.fd = { offset = 0, type = "u32" }
returns = "main"
returned_in = "fd"
)";

struct Leaf {
  int32_t fd = -1;
  uint32_t flags = 0;
  uint64_t data = 0;
  bool operator==(const Leaf&) const = default;
};
struct Branch {
  uint64_t leaves = 0;
  uint32_t count = 0;
  uint32_t level = 0;
};
struct Mux {
  uint32_t kind = 0;
  uint32_t status = 0;
  uint64_t args = 0;
};

constexpr uint64_t kLeaves = kBuffer + 0x100;
constexpr uint64_t kData = kBuffer + 0x1000;

policy::Sources sources(std::string_view more = "") {
  policy::Sources all = toy_sources({R"(quota.descriptors = 3
allow.all = { reason = 'r', ioctls = ['MUX', 'EXPORT'] }
deny.shut = { reason = 'r', ioctls = ['SHUT'], status = 7, quiet = true }
require.low = { reason = 'r', ioctls = ['TREE'], field = 'args.level', range = [0, 3] })"});
  all.profiles[0].text.append(kTypes).append(more);
  return all;
}

struct TypeRig : Rig {
  int toy = -1;

  TypeRig() : Rig(sources(), "toy") {
    grant("toy0", {{"/dev/toy0", 0}});
    toy = open("/dev/toy0");
    driver.calls.clear();
  }

  uint32_t status_of(const Mux& mux) {
    REQUIRE(call(toy, 4, mux) == 0);
    return caller.get<Mux>().status;
  }
};

TEST_CASE("types: pointers and descriptors are swapped at every depth, and swapped back",
          "[gate]") {
  TypeRig rig;
  const std::array leaves{Leaf{rig.open("/dev/toy0"), 1, kData}, Leaf{-5, 0, 0}};
  rig.caller.put(leaves, kLeaves);
  rig.caller.put(Branch{kLeaves, 2, 3}, kBuffer);
  rig.driver.on_next<Mux>([](Mux& mux) {
    CHECK(mux.args != kBuffer);
    const Branch& branch = *pointer_to<Branch>(mux.args);
    CHECK(branch.leaves != kLeaves);
    const auto& seen = *pointer_to<std::array<Leaf, 2>>(branch.leaves);
    CHECK(seen[0].fd == 501);
    CHECK(seen[0].flags == 3);
    CHECK(seen[1] == Leaf{-1, 2, 0});
    *pointer_to<uint32_t>(seen[0].data) = 77;
  });
  CHECK(rig.status_of({1, 0, kBuffer}) == 0);
  CHECK(rig.driver.calls.back() == "500 ioctl 0x4");
  CHECK(rig.caller.get<uint32_t>(kData) == 77);
  CHECK(rig.caller.get<std::array<Leaf, 2>>(kLeaves) == leaves);
  CHECK(rig.caller.get<Branch>(kBuffer).leaves == kLeaves);
  CHECK(rig.caller.get<Mux>().args == kBuffer);
}

TEST_CASE("types: a rule on a nested field judges the copy that the driver gets", "[gate]") {
  TypeRig rig;
  rig.caller.put(Branch{0, 0, 4}, kBuffer);
  CHECK(rig.status_of({1, 0, kBuffer}) == 9);
  CHECK(rig.driver.calls.empty());

  rig.caller.put(Branch{0, 0, 3}, kBuffer);
  rig.caller.after_read = [&] {
    if (rig.caller.reads.back() == kBuffer + 15) rig.caller.put(Branch{0, 0, 4}, kBuffer);
  };
  rig.caller.reads.clear();
  rig.driver.on_next<Mux>([](Mux& mux) { CHECK(pointer_to<Branch>(mux.args)->level == 3); });
  CHECK(rig.status_of({1, 0, kBuffer}) == 0);
  CHECK(rig.caller.reads.size() == sizeof(Mux) + sizeof(Branch));
}

TEST_CASE("types: each case has its own verdict, which comes as a status", "[gate]") {
  TypeRig rig;
  int told = 0;
  rig.gate.on_first_denial([&](const gate::Subject&, const Refusal&, gate::Caller&) { ++told; });
  CHECK(rig.status_of({3, 0, kBuffer}) == 7);
  CHECK(told == 0);
  CHECK(rig.status_of({8, 0, kBuffer}) == 9);
  CHECK(told == 1);
  CHECK(verdict(rig.ioctl(rig.toy, 4, 0x1000)) == "gate.bad-address EFAULT");

  rig.driver.on_next<Mux>([](Mux& mux) { mux.status = mux.args == 0 ? 5 : 6; });
  CHECK(rig.status_of({2, 0, kBuffer}) == 5);
  rig.audit.flush();
  ::lseek(rig.log.get(), 0, SEEK_SET);
  CHECK_THAT(os::read_all(rig.log.get()).value(),
             Contains(R"("request":"BARE")") && Contains(R"("status":5)"));
}

TEST_CASE("types: one request has a bounded number of buffers", "[gate]") {
  TypeRig rig;
  std::array<Leaf, 63> leaves;
  leaves.fill({-1, 0, kData});
  rig.caller.put(leaves, kLeaves);
  for (const uint32_t count : {62U, 63U, 129U}) {
    rig.caller.put(Branch{kLeaves, count}, kBuffer);
    CHECK(rig.status_of({1, 0, kBuffer}) == (count == 62 ? 0 : 9));
  }
}

TEST_CASE("types: a descriptor that is returned in a field becomes one of the caller's", "[gate]") {
  TypeRig rig;
  rig.driver.on_next<int>([](int& fd) {
    CHECK(fd == -1);
    fd = 600;
  });
  CHECK(rig.call(rig.toy, 5, 3) == 0);
  CHECK(rig.file(rig.caller.get<int>())->driver()->number() == 600);

  rig.caller.accepts_files = false;
  rig.driver.on_next<int>([](int& fd) { fd = 601; });
  CHECK(verdict(rig.call(rig.toy, 5, 3)) == "driver EMFILE");
  CHECK(rig.caller.get<int>() == 3);
  CHECK(rig.driver.open_files == 2);
}

TEST_CASE("types: a faulty description is refused with its cause", "[profile]") {
  const std::string ioctl = "[ioctl.X]\non = 'main'\nrequest = 9\nargument = 'inout'\n";
  const std::string selecting =
      ioctl + "size = 4\nfield.k = { offset = 0, type = 'u32' }\nselect = 'k'\n";
  std::string last_first = "[struct.s0]\nsize = 8\n";
  for (int link = 1; link <= 4; ++link) {
    last_first += fmt::format(
        "[struct.s{}]\nsize = 8\nfield.p = {{ offset = 0, type = 'u64' }}\n"
        "pointer.p = {{ address = 'p', direction = 'in', to = 's{}' }}\n",
        link, link - 1);
  }
  const auto [text, cause] = GENERATE_COPY(table<std::string, std::string>({
      {last_first, "more than 4 structs deep"},
      {"[struct.loop]\nsize = 8\nfield.p = { offset = 0, type = 'u64' }\npointer.p = { address = "
       "'p', direction = 'in', to = 'loop' }",
       "more than 4 structs deep"},
      {ioctl + "struct = 'lef'", "unknown struct 'lef'"},
      {ioctl + "struct = 'leaf'\nsize = 16", "either 'struct' or 'size'"},
      {ioctl + "size = 8\nfield.p = { offset = 0, type = 'u64' }\npointer.p = { address = 'p', "
               "direction = 'in' }",
       "'element_size' is missing"},
      {ioctl + "size = 8\nfield.a = { offset = 4, type = 'u32', count = 2 }", "lies outside"},
      {ioctl + "struct = 'leaf'\nstatus = { field = 'flags', refused = 1 }", "two roles"},
      {selecting, "'case' is missing"},
      {selecting + "case = { A.value = 1, B.value = 1 }", "same value as A"},
      {selecting + "case.TREE.value = 1", "another ioctl has this name"},
      {selecting + "case.A = { value = 1, size = 4 }", "no pointer that lacks a type"},
  }));
  CHECK_THAT(fault_of(sources(text)), Contains(cause));
}

}  // namespace
}  // namespace devgate::test
