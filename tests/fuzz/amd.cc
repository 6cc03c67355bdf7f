// Sequences of calls to KFD, by a process that was granted one of the host's two GPUs.
#include "tests/fuzz/arguments.h"
#include "tests/unit/drivers/amd/rig.h"

namespace devgate::drivers::amd::test {
namespace {

using devgate::test::Arguments;
using devgate::test::Input;

struct Player {
  Process& process;
  Input& input;
  Arguments arguments{};

  // Not by the rig's `submit`, which copies the journal twice.
  bool submit(const gate::Request& request) {
    const bool done = process.sandbox.gate.submit(request, process.caller).has_value();
    process.caller.reads.clear();
    if (input.flag()) process.caller.plans.clear();
    return done;
  }

  void send(const policy::Ioctl& ioctl, const Arguments::Bytes& bytes) {
    const gate::FileRef& kfd = process.caller.files.at(process.kfd);
    const gate::FileRef& file =
        kfd->kind() == ioctl.on ? kfd : process.caller.files.at(process.render);
    if (submit(gate::IoctlRequest{file, low_word(input.near(ioctl.request)),
                                  process.caller.put(bytes)}))
      arguments.remember(ioctl, process.caller.get<Arguments::Bytes>());
  }

  // One that would pass, but for a few words.
  template <class Args>
  void send_changed(std::string_view name, const Args& usual) {
    Arguments::Bytes bytes{};
    std::ranges::copy(bytes_of(usual), bytes.begin());
    while (input.flag()) {
      const policy::Field word{"", 4 * input.below(sizeof usual / 4), input.flag() ? 8U : 4U};
      word.store(bytes, arguments.value(input, word.load(bytes)));
    }
    send(process.sandbox.loaded.ioctl(name), bytes);
  }

  void step(const kfd_ioctl_create_queue_args& queue) {
    const policy::Policy& policy = process.sandbox.loaded.policy();
    switch (input.below(6)) {
      case 0:
        send_changed("AMDKFD_IOC_CREATE_QUEUE", queue);
        return;
      case 1: {
        const uint32_t flags = (1U << input.below(5)) | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE;
        process.next_va += kGiB;
        send_changed(
            "AMDKFD_IOC_ALLOC_MEMORY_OF_GPU",
            Allocation{process.next_va, kPageSize << input.below(4), 0, 0, kGranted, flags});
        return;
      }
      case 2:
        submit(
            gate::MapRequest{process.caller.files.at(input.flag() ? process.kfd : process.render),
                             arguments.value(input, any_offset(policy, input)),
                             input.near(kPageSize), kReadWrite, false, true});
        return;
      default: {
        const policy::Ioctl& ioctl = any_ioctl(policy, input);
        if (ioctl.blocking != policy::Blocking::kNever) return;  // nothing here would end the wait
        const auto word = [&] { return low_word(arguments.value(input, kGranted)); };
        process.caller.put(std::array{word(), word()}, kBuffer);
        send(ioctl, arguments.make(policy, ioctl, input));
      }
    }
  }
};

void send_to_driver(Sandbox& sandbox, Input& input) {
  AsProcess process(sandbox.driver, sandbox.host, 1, sandbox.failing);
  const auto kfd = process.open("/dev/kfd", kReadWrite).value();
  const policy::Ioctl& ioctl = any_ioctl(sandbox.loaded.policy(), input);
  if (ioctl.blocking != policy::Blocking::kNever || !ioctl.pointers.empty()) return;
  Arguments::Bytes bytes = Arguments().make(sandbox.loaded.policy(), ioctl, input);
  std::ignore = kfd->ioctl(ioctl.request, address_of(bytes.data()));
}

TEST_CASE("amd") {
  devgate::test::fuzz([](Input& input) {
    Sandbox sandbox("", {.minor_version = input.flag() ? 11U : 17U});
    if (devgate::test::is_ungated()) {
      send_to_driver(sandbox, input);
    } else {
      Process process(sandbox);
      const kfd_ioctl_create_queue_args queue = process.queue_args();
      Player player{process, input};
      player.arguments.nested = kBuffer;
      for (const uint64_t known : {uint64_t{kGranted}, uint64_t{kHidden}, process.latest.handle,
                                   process.latest.mmap_offset, as_register(process.render)})
        player.arguments.remember(known);
      while (!input.empty()) player.step(queue);
      process.exit();
    }
    const model::Journal journal = sandbox.journal();
    REQUIRE(journal.harms == decltype(journal.harms){});
    REQUIRE(model::test::calls_naming(journal, kHidden) == 0);
  });
}

}  // namespace
}  // namespace devgate::drivers::amd::test
