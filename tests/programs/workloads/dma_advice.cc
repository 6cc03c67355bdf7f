// Advice, locks and NUMA policy hold through a DMA mapping, whenever they are set or taken back.
#include <linux/mempolicy.h>

#include <array>

#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

using namespace dma_scenarios;

namespace {

using Memory = std::span<char>;

constexpr size_t kSize = 4 * kPage;

bool InEveryPage(Memory memory, const std::function<bool(Memory)>& holds) {
  for (size_t at = 0; at < memory.size(); at += kPage) {
    if (!holds(memory.subspan(at, kPage))) return false;
  }
  return true;
}

void ExpectFlag(Memory memory, const std::string& flag, bool set) {
  const std::string problem = "VmFlags is wrong about " + flag + ":";
  for (const std::string& flags : MappingFields(memory, "VmFlags")) {
    Expect((flags.find(" " + flag) != std::string::npos) == set, (problem + flags).c_str());
  }
}

void ExpectChildHasCopy(Memory memory) {
  InChild([&] {
    Expect(IsAll(memory, 'p'), "the child has other bytes");
    Filled(memory, 'c');
  });
}

void CheckDontFork(Memory memory, bool set) {
  if (!set) {
    ExpectChildHasCopy(memory);
    return;
  }
  const auto is_absent = [](Memory page) { return msync(page.data(), kPage, MS_ASYNC) < 0; };
  InChild([&] { Expect(InEveryPage(memory, is_absent), "the child has the memory"); });
}

void CheckWipeOnFork(Memory memory, bool set) {
  if (!set) {
    ExpectChildHasCopy(memory);
    return;
  }
  InChild([&] {
    Expect(IsAll(memory, 0), "the child's memory was not wiped");
    Filled(memory, 'c');
    InChild([&] { Expect(IsAll(memory, 0), "the grandchild's memory was not wiped"); });
  });
}

void CheckDontDump(Memory memory, bool set) { ExpectFlag(memory, "dd", set); }

void Lock(Memory memory, bool set) {
  Check(set ? mlock(memory.data(), memory.size()) : munlock(memory.data(), memory.size()), "mlock");
}

void CheckLock(Memory memory, bool set) {
  ExpectFlag(memory, "lo", set);
  if (!set) return;
  const auto refuses = [](Memory page) {
    return madvise(page.data(), kPage, MADV_DONTNEED) < 0 && errno == EINVAL;
  };
  Expect(InEveryPage(memory, refuses), "a locked page could be dropped");
}

// The policy names the lowest node that this process may use.
void Bind(Memory memory, bool set) {
  constexpr unsigned long kNodes = 1024;
  std::array<unsigned long, kNodes / 64> allowed{};
  Check(syscall(SYS_get_mempolicy, nullptr, allowed.data(), kNodes, nullptr, MPOL_F_MEMS_ALLOWED),
        "get_mempolicy");
  const unsigned long node = allowed[0] & -allowed[0];
  Check(syscall(SYS_mbind, memory.data(), memory.size(), set ? MPOL_BIND : MPOL_DEFAULT,
                set ? &node : nullptr, 64, 0),
        "mbind");
}

void CheckBind(Memory memory, bool set) {
  const auto has_policy = [&](Memory page) {
    int mode = -1;
    Check(syscall(SYS_get_mempolicy, &mode, nullptr, 0, page.data(), MPOL_F_ADDR), "get_mempolicy");
    return mode == (set ? MPOL_BIND : MPOL_DEFAULT);
  };
  Expect(InEveryPage(memory, has_policy), "a page has another policy");
}

// Negative if the CPU has none.
int ProtectionKey() {
  static const int key = pkey_alloc(0, 0);
  return key;
}

void SetKey(Memory memory, bool set) {
  const int key = set ? ProtectionKey() : 0;
  Check(pkey_mprotect(memory.data(), memory.size(), PROT_READ | PROT_WRITE, key), "pkey_mprotect");
}

void CheckKey(Memory memory, bool set) {
  const auto expect_key = [&] {
    for (const std::string& key : MappingFields(memory, "ProtectionKey")) {
      Expect(std::stoi(key) == (set ? ProtectionKey() : 0), "a page has another key");
    }
  };
  expect_key();
  pkey_set(ProtectionKey(), PKEY_DISABLE_ACCESS);
  InChild([&] {
    pkey_set(ProtectionKey(), 0);
    expect_key();
    Expect(IsAll(memory, 'p'), "the child has other bytes");
  });
  pkey_set(ProtectionKey(), 0);
}

struct Setting {
  std::function<void(Memory, bool set)> change;
  void (*check)(Memory, bool set);
};

std::function<void(Memory, bool)> Advice(int on, int off) {
  return [=](Memory memory, bool set) { Advise(memory, set ? on : off); };
}

// Changes the setting to `set` in the phase `when`, or else before the mapping. Checks it in each
// phase. The setting reaches past the pinned pages, as it does for a buffer inside an arena.
void Follow(const Setting& setting, bool set, std::optional<Phase> when) {
  Device device;
  const Memory memory = Filled(Map(kSize), 'p');
  bool is_set = when ? !set : set;
  if (is_set) setting.change(memory, true);
  const auto check = [&](Phase phase) {
    if (phase == when) setting.change(memory, is_set = set);
    Expect(Report([&] { setting.check(memory, is_set); }) == 0,
           ("that was with the memory " + NameOf(phase)).c_str());
    Expect(IsAll(memory, 'p'), "the parent's bytes changed");
  };

  const Pin pin = device.PinMemory(memory.subspan(kPage, 2 * kPage));
  check(Phase::kPinned);
  device.Fill(pin, 0, pin.memory.size(), 'd');
  Expect(IsAll(pin.memory, 'd'), "the device lost the pages");
  Filled(pin.memory, 'p');
  device.Unpin(pin);
  check(Phase::kUnmapped);
  GiveBack();
  check(Phase::kGivenBack);
}

}  // namespace

int main(int count, char** words) {
  std::map<std::string, Setting> settings{
      {"dontdump", {Advice(MADV_DONTDUMP, MADV_DODUMP), CheckDontDump}},
      {"dontfork", {Advice(MADV_DONTFORK, MADV_DOFORK), CheckDontFork}},
      {"mbind", {Bind, CheckBind}},
      {"mlock", {Lock, CheckLock}},
      {"wipeonfork", {Advice(MADV_WIPEONFORK, MADV_KEEPONFORK), CheckWipeOnFork}}};
  if (ProtectionKey() >= 0) settings["pkey"] = {SetKey, CheckKey};
  const auto phases = {Phase::kPinned, Phase::kUnmapped};
  Scenarios all;
  for (const auto& [name, setting] : settings) {
    all.Add(name + "/before", [&] { Follow(setting, true, std::nullopt); });
    all.Add(name, phases, [&](Phase when) { Follow(setting, true, when); });
    all.Add(name + "-undone", phases, [&](Phase when) { Follow(setting, false, when); });
  }
  return all.Run(count, words);
}
