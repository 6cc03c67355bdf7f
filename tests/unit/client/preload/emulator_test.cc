#include <dlfcn.h>

#include <string>
#include <string_view>

#include "client/preload/emulator_execute.h"
#include "tests/unit/client/preload/emulator_rig.h"

namespace devgate::preload {
namespace {

TEST_CASE("Emulated moves and arithmetic match the CPU in one access of their width") {
  Rig rig;
  for (const Row& row : single_access_rows()) {
    INFO(row.text);
    for (int round = 0; round < 24; ++round) {
      rig.shuffle();
      rig.compare(row.code);
      REQUIRE(std::max(device.reads, device.writes) == 1);
      REQUIRE(device.bytes == row.width * (device.reads + device.writes));
    }
  }
}

TEST_CASE("A refused access leaves an emulated instruction undone") {
  Rig rig;
  for (const Row& row : single_access_rows()) {
    INFO(row.text);
    rig.shuffle();
    rig.emulated(row.code);
    const bool writes = device.writes != 0;
    rig.shuffle();
    device.limit = 0;
    rig.require_untouched(row.code, Emulated::kRefused);
    if (!writes) continue;
    rig.shuffle();
    device.read_only = true;
    rig.require_untouched(row.code, Emulated::kRefused);
  }
}

TEST_CASE("An undecodable instruction touches nothing") {
  Rig rig;
  for (const Row& row : rows(Group::kUndecodable)) {
    INFO(row.text);
    rig.shuffle();
    rig.cpu.general[kRcx] = 1;
    rig.require_untouched(row.code, Emulated::kUndecodable);
    REQUIRE(device.reads + device.writes == 0);
  }
  // These would fault elsewhere than in the window: mov (%esi), mov %fs:(%rsi), and no
  // instruction.
  for (const char* code : {"\x67\x8b\x06", "\x64\x8b\x06", "\x06"}) {
    ucontext_t context{};
    context.uc_mcontext.gregs[REG_RIP] = std::bit_cast<greg_t>(code);
    REQUIRE(emulate(context, kBus) == Emulated::kUndecodable);
  }
}

TEST_CASE("Emulated string instructions match the CPU in either direction and when they overlap") {
  Rig rig;
  for (const Row& row : rows(Group::kString)) {
    for (int round = 0; round < 60; ++round) {
      INFO(row.text << " in round " << round);
      rig.shuffle();
      const uint64_t from = window(kPageBytes + 100 + rig.random() % 3900);
      rig.cpu.general[kRsi] = from;
      rig.cpu.general[kRdi] = round % 2 ? from + rig.random() % 41 - 20
                                        : window(kPageBytes + rig.random() % kPageBytes);
      rig.cpu.general[kRcx] = round < 4 ? 0 : rig.random() % (4000 / row.width);
      if (round % 3 == 0) rig.cpu.flags |= kBackward;
      rig.compare(row.code);
    }
  }
}

TEST_CASE("A refused string instruction stops at the element that was refused") {
  constexpr size_t kAllowed = 37;
  Rig rig;
  for (const Row& row : rows(Group::kString)) {
    const std::string_view text = row.text;
    for (const size_t pointer : {kRsi, kRdi}) {
      const char* unaffected = pointer == kRsi ? "stos" : "lods";
      if (!text.starts_with("rep") || text.find(unaffected) != std::string_view::npos) continue;
      INFO(text);
      rig.shuffle();
      rig.cpu.general[kRsi] = rig.cpu.general[kRdi] = window();
      rig.cpu.general[pointer] = window(kPageBytes - 16);
      device.limit = kPageBytes - 16 + kAllowed * row.width;
      rig.cpu.general[kRcx] = kAllowed;
      Cpu expected = rig.native(row.code);
      expected.general[kRcx] = 100;
      rig.cpu.general[kRcx] = kAllowed + 100;
      require_same(rig.emulated(row.code), expected);
      REQUIRE(device.outcome == Emulated::kRefused);
      REQUIRE((device.memory == emulator_window));
    }
  }
}

TEST_CASE("A forward string move is emulated a page at a time") {
  Rig rig;
  rig.shuffle();
  Memory source = rig.memory;
  rig.cpu.general[kRsi] = std::bit_cast<uint64_t>(source.data());
  rig.cpu.general[kRdi] = window();
  rig.cpu.general[kRcx] = source.size();
  rig.compare(rows(Group::kString).back().code);
  REQUIRE(device.writes <= 6);
}

TEST_CASE("An emulated instruction may cross a page or end before an unmapped one") {
  Rig rig;
  auto* code = static_cast<uint8_t*>(
      mmap(nullptr, 2 * kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(code != MAP_FAILED);
  // Both directions of movabs, whose address is only known now, and a return.
  uint8_t* start = code + kPageBytes - 5;
  const uint64_t address = window(40);
  for (const int opcode : {0xa0, 0xa1, 0xa2, 0xa3}) {
    REQUIRE(mprotect(code, 2 * kPageBytes, PROT_READ | PROT_WRITE) == 0);
    start[0] = static_cast<uint8_t>(opcode);
    std::memcpy(start + 1, &address, sizeof address);
    start[9] = 0xc3;
    REQUIRE(mprotect(code, 2 * kPageBytes, PROT_READ | PROT_EXEC) == 0);
    rig.shuffle();
    rig.compare(start);
  }

  REQUIRE(mprotect(code, kPageBytes, PROT_READ | PROT_WRITE) == 0);
  REQUIRE(mprotect(code + kPageBytes, kPageBytes, PROT_NONE) == 0);
  code[kPageBytes - 2] = 0x8a;  // mov (%rsi), %al
  code[kPageBytes - 1] = 0x06;
  ucontext_t context{};
  greg_t* registers = context.uc_mcontext.gregs;
  registers[REG_RIP] = std::bit_cast<greg_t>(code + kPageBytes - 2);
  registers[REG_RSI] = static_cast<greg_t>(address);
  REQUIRE(emulate(context, kBus) == Emulated::kDone);
  REQUIRE(registers[REG_RAX] == device.memory[40]);
  REQUIRE(registers[REG_RIP] == std::bit_cast<greg_t>(code + kPageBytes));
  munmap(code, 2 * kPageBytes);
}

TEST_CASE("The C library's memcpy and memmove and memset work through the emulator") {
  Rig rig;
  // Looked up in libc itself, to get past the compiler's and the sanitizers' versions.
  void* libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  REQUIRE(libc);
  using Copy = void* (*)(void*, const void*, size_t);
  const auto copy = std::bit_cast<Copy>(dlsym(libc, "memcpy"));
  const auto move = std::bit_cast<Copy>(dlsym(libc, "memmove"));
  const auto set = std::bit_cast<void* (*)(void*, int, size_t)>(dlsym(libc, "memset"));
  for (size_t size = 0; size < 8000; size += 1 + size / 12) {
    for (int round = 0; round < 3; ++round) {
      const size_t a = rig.random() % 200;
      const size_t b = rig.random() % 200;
      INFO(size << " bytes at " << a << " and " << b);
      const auto work = [&](uint8_t* mapping, Memory& ordinary) {
        copy(&ordinary[a], mapping + b, size);
        move(mapping + a, mapping + b, size);
        copy(mapping + 4000 + b, &ordinary[a + 1], size);
        set(mapping + 2000 + a, static_cast<int>(b), size);
      };
      device = {rig.memory};
      Memory expected = rig.memory;
      Memory expected_copy{};
      Memory actual_copy{};
      work(expected.data(), expected_copy);
      with_faults([&] { work(emulator_window.data(), actual_copy); });
      REQUIRE(device.outcome == Emulated::kDone);
      REQUIRE((device.memory == expected));
      REQUIRE((actual_copy == expected_copy));
    }
  }
  dlclose(libc);
}

// A made-up signal frame of a CPU with AVX-512, so that any CPU can run the EVEX rows. They are
// checked against a model, not against hardware.
struct Frame {
  static constexpr XsaveLayout kLayout = {0, 0, 576, 0, 0, 1088, 1152, 1664};

  explicit Frame(Rig& rig) {
    for (uint8_t& byte : area) byte = static_cast<uint8_t>(rig.random());
    const std::array<uint32_t, 5> description = {0x46505853, sizeof area + 4, 0xe7, 0, sizeof area};
    std::memcpy(&area[464], description.data(), sizeof description);
    // Components are unused at random, with stale bytes in their place.
    area[512] &= 0xe7;
    context.uc_mcontext.fpregs = std::bit_cast<fpregset_t>(area.data());
    context.uc_mcontext.gregs[REG_RSI] = context.uc_mcontext.gregs[REG_RDI] =
        static_cast<greg_t>(window());
  }

  uint8_t at(size_t component, size_t offset) const {
    const size_t start = component == 1 ? 160 : kLayout[component];
    return (area[512] >> component) & 1 ? area[start + offset] : 0;
  }

  uint8_t zmm(size_t index, size_t byte) const {
    if (index >= 16) return at(7, (index - 16) * 64 + byte);
    return byte >= 32 ? at(6, index * 32 + byte - 32) : at(1 + byte / 16, index * 16 + byte % 16);
  }

  std::array<Vector, 32> vectors() const {
    std::array<Vector, 32> all{};
    for (size_t i = 0; i < sizeof all; ++i) all[i / 64][i % 64] = zmm(i / 64, i % 64);
    return all;
  }

  bool k1(size_t bit) const { return ((at(5, 8 + bit / 8) >> (bit % 8)) & 1) != 0; }

  Emulated run(const Row& row, const XsaveLayout& layout = kLayout) {
    context.uc_mcontext.gregs[REG_RIP] = std::bit_cast<greg_t>(row.code);
    return emulate_with_layout(context, kBus, layout);
  }

  alignas(64) std::array<uint8_t, 2688> area{};
  ucontext_t context{};
};

void check_evex(Rig& rig, const Row& row) {
  const std::string_view text = row.text;
  const auto has = [&](const char* part) { return text.find(part) != std::string_view::npos; };
  const size_t name = text.find("mm");
  const size_t width = size_t{16} << (text[name - 1] - 'x');
  const size_t index = std::stoul(std::string(text.substr(name + 2)));

  rig.shuffle();
  Frame frame(rig);
  auto vectors = frame.vectors();
  Memory memory = rig.memory;
  size_t bytes = 0;
  for (size_t i = 0; i < 64; ++i) {
    const bool on = i < width && (!has("k1") || frame.k1(i / row.width));
    if (on) ++bytes;
    if (has("rdi")) {
      if (on) memory[64 + i] = vectors[index][i];
    } else if (on) {
      vectors[index][i] = memory[64 + i];
    } else if (i >= width || has("{z}")) {
      vectors[index][i] = 0;
    }
  }
  REQUIRE(frame.run(row) == Emulated::kDone);
  REQUIRE((frame.vectors() == vectors));
  REQUIRE((device.memory == memory));
  REQUIRE(device.bytes == bytes);
}

TEST_CASE("EVEX moves are emulated on a synthetic XSAVE area") {
  Rig rig;
  for (const Row& row : rows(Group::kEvex)) {
    INFO(row.text);
    for (int round = 0; round < 24; ++round) check_evex(rig, row);
    REQUIRE(Frame(rig).run(row, {}) == Emulated::kUndecodable);
  }
}

}  // namespace
}  // namespace devgate::preload
