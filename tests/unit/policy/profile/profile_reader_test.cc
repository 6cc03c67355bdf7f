#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

// What follows starts on line 6.
constexpr std::string_view kHead = R"(version = 1
name = "p"
summary = "s"
node.main = { path = "/dev/p", descriptor = "main" }
descriptor.main = {}
)";

struct Faulty {
  std::string text;
  std::string_view fault;
};

policy::Sources profile(std::string_view text) {
  return {.profiles = {{"p.toml", fmt::format("{}{}", kHead, text)}}};
}

std::string call(std::string_view body) {
  return fmt::format("[ioctl.X]\non = 'main'\nrequest = 1\n{}", body);  // from line 9
}

std::string with_fields(std::string_view body) {
  return call(
      "argument = 'in'\nsize = 16\nfield.n = { offset = 0, type = 'u32' }\n"
      "field.p = { offset = 8, type = 'u64' }\n" +
      std::string(body));  // from line 13
}

std::string with_buffers(std::string_view argument, std::string_view place) {
  return call(
      fmt::format("argument = '{}'\nsize = 24\nfield.n = {{ offset = 0, type = 'u32' }}\nfield.at "
                  "= {{ offset = 4, type = 'u32' }}\n"
                  "buffers = {{ {}, direction = 'in', length = 'n', device_offset = 'at' }}",
                  argument, place));
}

std::string region(std::string_view name, std::string_view place, std::string_view io = "mmap") {
  return fmt::format("region.{} = {{ on = 'main', access = 'read', io = '{}', {} }}\n", name, io,
                     place);
}

TEST_CASE("Profile: a fault is refused with its line and cause", "[profile]") {
  const std::vector<Faulty> rows{
      {"extends = 'q'", "6: unknown profile 'q' (known: p)"},
      {"extends = 'p'", "6: extends: the profile extends itself"},
      {"match = {}", "6: match: give either 'class' or 'driver'"},
      {"match = { class = '../x' }", "6: class: expected a plain file name"},
      {"match = { class = 'c', pci_ids = [] }", "6: pci_ids: the list is empty"},
      {"match = { class = 'c', pci_ids = ['1ae0:10000'] }",
       "6: pci_ids: '1ae0:10000' is not VENDOR:DEVICE in hex"},
      {"sysfs.files = ['a/b']", "6: files: expected a plain file name"},
      {"match = { class = 'c', versions = [] }", "6: versions: the list is empty"},
      {"hand_over.memory = 'cleared'",
       "6: memory: the hand-over has no steps that could clear the memory"},
      {"hand_over.steps = [{ open = 'other' }]", "6: unknown node 'other' (known: main)"},
      {"hand_over.steps = [{ ioctl = 'X' }]\n" + call("argument = 'none'"),
       "6: ioctl: no earlier step opens a 'main' descriptor"},
      {"hand_over.steps = [{ open = 'main' }, { ioctl = 'X', set.q = 1 }]\n" + with_fields(""),
       "6: q: X has no such field"},
      {"hand_over.steps = [{ open = 'main' }, { ioctl = 'X', set.n = '4 GiB' }]\n" +
           with_fields(""),
       "6: n: 4294967296 is above the limit of 4294967295"},
      {"hand_over.steps = [{ open = 'main' }, { ioctl = 'X' }]\n" +
           with_fields("pointer.b = { address = 'p', direction = 'in', element_size = 1 }"),
       "6: ioctl: a step can pass no array, nested buffer or DMA memory"},
      {"descriptor.other.request_mask = 0", "6: request_mask: the mask is zero"},
      {"descriptor.other.request_mask = 0xff\nioctl.A = { on = 'other', request = 1, argument = "
       "'none' }\n"
       "ioctl.B = { on = 'other', request = 0x101, argument = 'none' }",
       "8: B: same request as A"},
      {"descriptor.other.request_mask = 0xff\nioctl.A = { on = 'other', request = 1, argument = "
       "'in', size = 4, "
       "argsz = 'n', field.n = { offset = 0, type = 'u32' } }",
       "7: A: with 'request_mask', the argument's size is the request's and no other"},
      {"executor = true\n" + with_buffers("in", "offset = 8, count = 2"),
       "7: X: an executor takes no 'buffers'"},
      {with_fields("pointer.b = { address = 'p', direction = 'in', bits = 'n', element_size = 1 }"),
       "13: b: 'bits' takes the place of 'count' and 'element_size'"},
      {region("r", "offset = 0, size = 1, shown_at = 4096", "lent"),
       "6: shown_at: a region with io = \"lent\" takes no 'shown_at', since its guard chooses the "
       "offsets"},
      {region("r", "offset = '0xffffffffffffe000', size = 8192", "lent"),
       "6: size: 8192 is above the limit of 4096"},
      {"sysfs.live = 1", "6: live: expected true or false"},
      {"descriptor.eventfd = {}", "6: eventfd: this name is reserved"},
      {"node.n = { path = '/etc/x', descriptor = 'main' }",
       "6: path: expected a plain path under /dev"},
      {"node.n = { path = '/dev/../x', descriptor = 'main' }",
       "6: path: expected a plain path under /dev"},
      {"node.n = { path = '/dev/x', descriptor = 'y' }", "6: unknown descriptor 'y' (known: main)"},
      {region("r", "offset = 0, size = 0"), "6: r: the size is zero"},
      {region("r", "offset = 1, size = 1"), "6: r: a region starts on a page boundary"},
      {region("r", "offset = 0, size = 1", "stream") +
           region("s", "offset = 4096, size = 1", "stream"),
       "7: s: the descriptor has the stream 'r' already"},
      {"executor = true\n" + region("r", "offset = 0, size = 1", "stream"),
       "7: r: an executor serves no stream"},
      {"descriptor.d.poll = true\nregion.r = { on = 'd', access = 'read', io = 'stream', offset = "
       "0, size = 1 }",
       "7: r: a descriptor with 'poll' can have no stream; remove 'poll'"},
      {region("r", "offset = 0, size = 8192, shown_at = 4096"),
       "6: r: 'shown_at' overlaps the region's own offsets"},
      {region("r", "offset = 0, size = 4097") + region("s", "offset = 4096, size = 1"),
       "7: s: overlaps region 'r'"},
      {region("r", "offset = 0, size = 1, shown_at = 4096") +
           region("s", "offset = 4096, size = 1"),
       "7: s: overlaps region 'r'"},
      {"ioctl.X = { on = 'main', request = 0x100000000, argument = 'none' }",
       "6: request: 4294967296 is above the limit of 4294967295"},
      {call("argument = 'none'\n[ioctl.Y]\non = 'main'\nrequest = 1\nargument = 'none'"),
       "10: Y: same request as X"},
      {call("argument = 'both'"),
       "9: unknown value 'both' (known: none, value, in, out, inout, device-name)"},
      {call("argument = 'in'"), "6: X: 'size' is missing"},
      {call("argument = 'in'\nsize = 0"), "6: X: the size is zero"},
      {call("argument = 'value'\nsize = 8"), "10: size: only a struct argument has a size"},
      {call("argument = 'value'\nfield.v = { offset = 0, type = 'u32' }"),
       "6: X: a by-value argument is one u64 field"},
      {call("argument = 'none'\nowner_only = true"),
       "6: X: descriptor 'main' has no 'single_owner'"},
      {call("argument = 'none'\neffect = 'clear-dma'"),
       "6: X: descriptor 'main' has no 'dma_space'"},
      {call("argument = 'none'\neffect = 'attach'"),
       "6: X: 'attach' needs exactly one field that names a descriptor of the driver"},
      {call("argument = 'out'\nsize = 4\nfield.f = { offset = 0, type = 'u32', descriptor = "
            "'file' }"),
       "11: descriptor: an output cannot name a descriptor"},
      {with_fields("field.z = { offset = 16, type = 'u8' }"),
       "13: z: lies outside the argument's 16 bytes"},
      {with_fields("field.z = { offset = 3, type = 'u16' }"), "13: z: overlaps field 'n'"},
      {with_fields("field.z = { offset = 4, type = 'u16', descriptor = 'file' }"),
       "13: z: a descriptor is a u32 or u64 field"},
      {with_fields("field.z = { offset = 4, type = 'u32', descriptor = 'file', zero = true }"),
       "13: z: field 'z' has two roles"},
      {with_fields("field.z = { offset = 4, type = 'u32', optional = true }"),
       "13: optional: applies to descriptors only"},
      {with_fields("field.z = { offset = 4, type = 'u32', region_offset = true }"),
       "13: z: an offset is a u64 field"},
      {with_fields("max_size = 32"), "13: max_size: needs 'argsz', a tail or an output"},
      {with_fields("argsz = 'n'\nmax_size = 15"), "14: max_size: must not be less than 'size'"},
      {with_fields("argsz = 'm'"), "13: unknown field 'm' (known: n, p)"},
      {with_fields("tail.t = { count = 'n', element_size = 1 }"), "6: X: 'max_size' is missing"},
      {with_fields("max_size = 32\ntail.t = { count = 'n', element_size = 0 }"),
       "14: t: 'element_size' is zero"},
      {with_fields(
           "max_size = 32\ntail.t = { count = 'n', element_size = 8, descriptor = 'file' }"),
       "14: t: a descriptor has element_size = 4"},
      {with_fields("pointer.q = { address = 'n', direction = 'in', element_size = 1 }"),
       "13: q: an address is a u64 field"},
      {with_fields(
           "pointer.q = { address = 'p', direction = 'in', element_size = 1, count = 'n' }"),
       "13: q: 'max_size' is missing"},
      {with_fields("pointer.q = { address = 'p', direction = 'in', element_size = '1 MiB' }"),
       "6: X: can carry more than 1048576 bytes"},
      {with_buffers("in", "offset = 16, count = 2"),
       "13: buffers: the addresses lie outside the argument, or on a field"},
      {with_buffers("in", "offset = 0, count = 2"),
       "13: buffers: the addresses lie outside the argument, or on a field"},
      {with_buffers("inout", "offset = 8, count = 2"),
       R"(13: buffers: needs argument = "in", and a request that can simply be repeated)"},
      {"sysfs.fixed = { '../x' = '1' }", "6: ../x: expected a plain file name"},
      {"guard_ioctls = ['Y']\n" + with_fields(""), "6: unknown ioctl 'Y' (known: X)"},
  };
  for (const auto& [text, fault] : rows) {
    CAPTURE(text);
    CHECK(fault_of(profile(text)) == fmt::format("p.toml:{}", fault));
  }
}

// The gate sizes the buffer by the caller's count, and the driver would read another.
TEST_CASE("Profile: a count cannot be a field that the gate rewrites", "[profile]") {
  CHECK(fault_of(profile(with_fields("pointer.q = { address = 'p', direction = 'out', "
                                     "element_size = 1, count = 'p', max_size = 64 }"))) ==
        "p.toml:13: q: field 'p' has two roles");
}

TEST_CASE("Profile: an operator's own replaces a shipped one and its rules", "[profile]") {
  policy::Sources sources = drivers::built_in_sources();
  std::string own(kHead);
  sources.profiles.push_back({"own.toml", own.replace(own.find("\"p\""), 3, "'tpu-vfio'")});
  const auto catalog = load(sources);
  CHECK(catalog->find("tpu-vfio")->profile.nodes.at(0).path == "/dev/p");
  CHECK(catalog->find("tpu-vfio")->quota.pinned_bytes == 0);
  CHECK(catalog->find("tpu-v5e") == nullptr);
  CHECK(catalog->find("tpu-v4") != nullptr);
}

TEST_CASE("Profile: a name is defined once and has a node", "[profile]") {
  policy::Sources twins = profile("");
  twins.profiles.push_back({"q.toml", std::string(kHead)});
  CHECK(fault_of(twins) == "q.toml:2: name: 'p' is already defined at p.toml:1:1");
  CHECK(fault_of({.profiles = {{"p.toml", "version = 1\nname = 'p'\nsummary = 's'"}}}) ==
        "p.toml:1: a profile needs at least one [node.NAME]");
}

TEST_CASE("Profile: an extension inherits ioctls and replaces them whole", "[profile]") {
  policy::Sources sources = toy_sources({});
  sources.profiles.push_back({"chip.toml", R"(version = 1
name = "chip"
extends = "toy"
match = { class = "toy", pci_ids = ["0x1AE0:5E"] }
ioctl.SET = { on = "main", request = 9, argument = "in", size = 4 })"});
  const Loaded chip(sources, "chip");
  const policy::Profile& read = chip.policy().profile;
  CHECK(read.lineage == std::vector<std::string>{"toy", "chip"});
  CHECK(read.match.pci_ids == std::vector<std::string>{"1ae0:005e"});
  CHECK(read.find_ioctl(0, 1) == &chip.ioctl("PING"));
  CHECK(read.find_ioctl(0, 9) == &chip.ioctl("SET"));
  CHECK(read.find_ioctl(0, 3) == nullptr);
  CHECK(chip.ioctl("SET").fields.empty());
}

}  // namespace
}  // namespace devgate::test
