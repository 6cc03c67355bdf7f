// An O_DIRECT read goes to the pages that its buffer had when it began. Its data must arrive
// although the buffer is mapped for DMA, or given back, while it is in flight.
#include <linux/aio_abi.h>
#include <sys/utsname.h>

#include <array>

#include "tests/programs/workloads/disk_file.h"
#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

using namespace dma_scenarios;

namespace {

constexpr size_t kParts = 16;
constexpr char kData = 'f';

// Each kind of read is in flight when its constructor returns.
class AioRead {
 public:
  AioRead(const DiskFile& file, std::span<char> buffer)
      : part_(buffer.size() / kParts), fd_(file.OpenDirect()) {
    Check(syscall(SYS_io_setup, kParts, &context_), "io_setup");
    std::array<iocb, kParts> requests{};
    std::array<iocb*, kParts> list{};
    for (size_t i = 0; i < kParts; ++i) {
      requests[i] = {.aio_lio_opcode = IOCB_CMD_PREAD,
                     .aio_fildes = static_cast<uint32_t>(fd_.get()),
                     .aio_buf = reinterpret_cast<uintptr_t>(&buffer[i * part_]),
                     .aio_nbytes = part_,
                     .aio_offset = static_cast<int64_t>(i * part_)};
      // The first part is read last, so that a copy from the start overtakes the disk.
      list[kParts - 1 - i] = &requests[i];
    }
    Expect(syscall(SYS_io_submit, context_, kParts, list.data()) == kParts, "io_submit failed");
  }
  AioRead(const AioRead&) = delete;
  AioRead& operator=(const AioRead&) = delete;
  ~AioRead() { syscall(SYS_io_destroy, context_); }

  void Finish() const {
    std::array<io_event, kParts> events{};
    Expect(syscall(SYS_io_getevents, context_, kParts, kParts, events.data(), nullptr) == kParts,
           "io_getevents gave too few");
    for (const io_event& event : events) {
      Expect(std::cmp_equal(event.res, part_), "a read failed");
    }
  }

 private:
  size_t part_;
  Fd fd_;
  aio_context_t context_ = 0;
};

class SiblingRead {
 public:
  SiblingRead(const DiskFile& file, std::span<char> buffer)
      : fd_(file.OpenDirect()), sibling_([this, buffer] {
          thread_ = gettid();
          Expect(pread(fd_.get(), buffer.data(), buffer.size(), 0) == std::ssize(buffer),
                 "the read failed");
          done_ = true;
          tpu_client::AwaitInterrupt(dismissed_.get());  // StateOf needs the thread.
        }) {
    // A sleep here could outlast the read.
    while (!done_ && (thread_ == 0 || StateOf(thread_) != 'D')) std::this_thread::yield();
  }
  SiblingRead(const SiblingRead&) = delete;
  SiblingRead& operator=(const SiblingRead&) = delete;
  ~SiblingRead() { eventfd_write(dismissed_.get(), 1); }

  void Finish() const {
    WaitUntil([this] { return done_.load(); }, "the read");
  }

 private:
  Fd fd_;
  Fd dismissed_ = NewEventFd();
  std::atomic<pid_t> thread_ = 0;
  std::atomic<bool> done_ = false;
  Sibling sibling_;
};

// UFFDIO_MOVE, which shows that a page is under I/O, came with Linux 6.8.
bool KernelShowsIoInFlight() {
  utsname system{};
  Check(uname(&system), "uname");
  const std::string release = system.release;
  const std::pair version{std::stoi(release), std::stoi(release.substr(release.find('.') + 1))};
  return version >= std::pair{6, 8};
}

void InRounds(const std::function<void(Device&, const DiskFile&, std::span<char>)>& work) {
  const size_t size = IsEmulated() ? kMiB : 16 * kMiB;
  // The disk may win the race, so one round proves little.
  const int rounds = IsEmulated() ? 1 : 3;
  Device device;
  const DiskFile file(size, kData);
  for (int round = 0; round < rounds; ++round) {
    const auto buffer = Filled(Map(size), 'p');
    work(device, file, buffer);
    Expect(IsAll(buffer, kData), "the read succeeded, but its data was lost");
    Check(munmap(buffer.data(), size), "munmap");
  }
}

template <typename Read>
void MappedMeanwhile(Phase phase) {
  InRounds([&](Device& device, const DiskFile& file, std::span<char> buffer) {
    const Read read(file, buffer);
    if (std::is_same_v<Read, AioRead> && !device.is_native() && !KernelShowsIoInFlight()) {
      ExpectErrno(device.TryPin(buffer) ? 0 : -1, EBUSY, "a mapping beside AIO");
      read.Finish();
      return;
    }
    const Pin pin = BringTo(phase, device, buffer);
    read.Finish();
    if (phase != Phase::kPinned) return;
    Expect(
        device.Sees(pin, 0, kPage, kData) && device.Sees(pin, buffer.size() - kPage, kPage, kData),
        "the device does not see what was read");
    device.Unpin(pin);
  });
}

// The read begins in `phase`.
template <typename Read>
void GivenBackMeanwhile(Phase phase) {
  InRounds([&](Device& device, const DiskFile& file, std::span<char> buffer) {
    const Pin pin = BringTo(phase, device, buffer);
    const Read read(file, buffer);
    if (phase == Phase::kPinned) device.Unpin(pin);
    GiveBack();
    read.Finish();
  });
}

}  // namespace

int main(int count, char** words) {
  const auto phases = {Phase::kPinned, Phase::kUnmapped};
  Scenarios all;
  all.Add("aio-at-map", phases, MappedMeanwhile<AioRead>);
  all.Add("aio-at-give-back", phases, GivenBackMeanwhile<AioRead>);
  all.Add("read-at-map", phases, MappedMeanwhile<SiblingRead>);
  all.Add("read-at-give-back", phases, GivenBackMeanwhile<SiblingRead>);
  return all.Run(count, words);
}
