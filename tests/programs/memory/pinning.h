// Maps memory for DMA, and plays the device. In a sandbox the device is the TPU model. Natively
// io_uring stands in: it pins a registered buffer as a driver does (FOLL_LONGTERM), and its fixed
// reads and writes go to the pinned pages, whatever the address has come to mean since.
#pragma once

#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <memory>
#include <optional>
#include <vector>

#include "tests/programs/workloads/tpu_client.h"

namespace pinning {

using namespace workload;

inline constexpr size_t kGiB = size_t{1} << 30;

// As the runtimes of Go and Rust make a call, where no hook in libc sees it.
inline long CallByAssembly(long number, const void* address, size_t length, long third) {
  asm volatile("syscall"
               : "+a"(number)
               : "D"(address), "S"(length), "d"(third)
               : "rcx", "r11", "memory");
  if (number >= 0) return number;
  errno = static_cast<int>(-number);
  return -1;
}

struct Pin {
  std::span<char> memory;  // where it was when it was pinned
  uint64_t handle = 0;     // the device address, or the ring's index
};

// An io_uring that holds the buffers of one pin. Unregistering them all releases the pages at
// once, whereas older kernels put off the release of a single buffer.
class Ring {
 public:
  [[nodiscard]] bool TryRegister(std::span<const iovec> buffers) const {
    return syscall(SYS_io_uring_register, fd_.get(), IORING_REGISTER_BUFFERS, buffers.data(),
                   buffers.size()) == 0;
  }

  void Unregister() const {
    Check(TEMP_FAILURE_RETRY(
              syscall(SYS_io_uring_register, fd_.get(), IORING_UNREGISTER_BUFFERS, nullptr, 0)),
          "IORING_UNREGISTER_BUFFERS");
  }

  // Waits for the request, and gives its result.
  int Run(const io_uring_sqe& request) {
    if (queues_.empty()) {
      constexpr int kAccess = PROT_READ | PROT_WRITE;
      queues_ = Map(kPage, kAccess, MAP_SHARED, fd_.get(), IORING_OFF_SQ_RING);
      entries_ = Map(kPage, kAccess, MAP_SHARED, fd_.get(), IORING_OFF_SQES);
    }
    *reinterpret_cast<io_uring_sqe*>(entries_.data()) = request;
    ++Word(layout_.sq_off.tail);
    Check(syscall(SYS_io_uring_enter, fd_.get(), 1, 0, 0, nullptr, 0), "io_uring_enter");
    while (Word(layout_.cq_off.head) == Word(layout_.cq_off.tail)) {
      Check(TEMP_FAILURE_RETRY(
                syscall(SYS_io_uring_enter, fd_.get(), 0, 1, IORING_ENTER_GETEVENTS, nullptr, 0)),
            "io_uring_enter");
    }
    const auto* results = reinterpret_cast<const io_uring_cqe*>(&queues_[layout_.cq_off.cqes]);
    return results[Word(layout_.cq_off.head)++ % layout_.cq_entries].res;
  }

 private:
  std::atomic_ref<uint32_t> Word(uint32_t offset) {
    return std::atomic_ref(*reinterpret_cast<uint32_t*>(&queues_[offset]));
  }

  io_uring_params layout_{};
  Fd fd_{static_cast<int>(syscall(SYS_io_uring_setup, 1, &layout_)), "io_uring_setup"};
  std::span<char> queues_;
  std::span<char> entries_;
};

// Use it from one thread at a time, in the process that made it. Pins may overlap.
class Device {
 public:
  // Both arguments matter only natively. A ring that is made without CAP_IPC_LOCK counts against
  // RLIMIT_MEMLOCK, summed over the user's processes: so a program that gives up root asks here
  // for a ring for each pin that it will hold at once. Each `piece` is a buffer of its own, since
  // a buffer holds at most 1 GiB, and in Linux 6.1 the pages of one file only.
  explicit Device(size_t rings = 1, size_t piece = kGiB) : piece_(piece) {
    if (access(tpu_client::kNode, F_OK) == 0) {
      tpu_.emplace();
      return;
    }
    staging_.emplace(memfd_create("device", MFD_CLOEXEC), "memfd_create");
    while (rings_.size() < rings) AddRing();
  }

  [[nodiscard]] bool is_native() const { return !tpu_; }

  // Leaves errno set if it fails.
  std::optional<Pin> TryPin(std::span<char> memory) {
    return tpu_ ? TryMapBuffer(memory) : TryRegister(memory);
  }

  Pin PinMemory(std::span<char> memory) {
    const auto pin = TryPin(memory);
    if (!pin) throw std::system_error(errno, std::generic_category(), "pin");
    return *pin;
  }

  void Unpin(const Pin& pin) {
    if (tpu_) {
      tpu_->UnmapBuffer(pin.memory.size(), pin.handle);
      if (--mapped_buffers_ == 0) next_device_address_ = 0;
    } else {
      rings_[pin.handle]->Unregister();
      idle_rings_.push_back(pin.handle);
    }
  }

  // The device stores `bytes`, at `offset` within the pin.
  void Write(const Pin& pin, size_t offset, std::span<const char> bytes) {
    InChunks(offset, bytes.size(), [&](size_t done, size_t size) {
      if (tpu_) {
        std::ranges::copy(bytes.subspan(done, size), tpu_->chip_memory().begin());
      } else {
        Check(pwrite(staging_->get(), &bytes[done], size, 0), "pwrite");
      }
      Transfer(pin, offset + done, size, /*to_host=*/true);
    });
  }

  // The device loads `bytes`, from `offset` within the pin.
  void Read(const Pin& pin, size_t offset, std::span<char> bytes) {
    InChunks(offset, bytes.size(), [&](size_t done, size_t size) {
      Transfer(pin, offset + done, size, /*to_host=*/false);
      if (tpu_) {
        std::ranges::copy(tpu_->chip_memory().first(size), &bytes[done]);
      } else {
        Check(pread(staging_->get(), &bytes[done], size, 0), "pread");
      }
    });
  }

  void Fill(const Pin& pin, size_t offset, size_t size, char value) {
    const std::vector chunk(std::min(size, kChunk), value);
    InChunks(offset, size, [&](size_t done, size_t part) {
      Write(pin, offset + done, std::span(chunk).first(part));
    });
  }

  [[nodiscard]] bool Sees(const Pin& pin, size_t offset, size_t size, char value) {
    std::vector<char> chunk(std::min(size, kChunk));
    bool all = true;
    InChunks(offset, size, [&](size_t done, size_t part) {
      const auto bytes = std::span(chunk).first(part);
      Read(pin, offset + done, bytes);
      all = all && tpu_client::IsAll(bytes, value);
    });
    return all;
  }

 private:
  static constexpr size_t kChunk = size_t{4} << 20;
  static_assert(kChunk <= devgate::drivers::tpu::dma::kChipMemorySize);

  void AddRing() {
    rings_.push_back(std::make_unique<Ring>());
    idle_rings_.push_back(rings_.size() - 1);
  }

  std::optional<Pin> TryMapBuffer(std::span<char> memory) {
    const Pin pin{memory, next_device_address_};
    if (tpu_client::TryMapBuffer(tpu_->fd(), memory.data(), memory.size(), pin.handle) < 0) {
      return std::nullopt;
    }
    next_device_address_ += memory.size();
    ++mapped_buffers_;
    return pin;
  }

  std::optional<Pin> TryRegister(std::span<char> memory) {
    if (idle_rings_.empty()) AddRing();
    std::vector<iovec> buffers;
    for (size_t at = 0; at < memory.size(); at += piece_) {
      buffers.push_back({&memory[at], std::min(piece_, memory.size() - at)});
    }
    const Pin pin{memory, idle_rings_.back()};
    if (!rings_[pin.handle]->TryRegister(buffers)) return std::nullopt;
    idle_rings_.pop_back();
    return pin;
  }

  // Calls `work(done, size)` for parts that fit the chip's memory and lie within one piece.
  template <typename Work>
  void InChunks(size_t offset, size_t size, Work work) const {
    for (size_t done = 0; done < size;) {
      size_t part = std::min(kChunk, size - done);
      if (!tpu_) part = std::min(part, piece_ - ((offset + done) % piece_));
      work(done, part);
      done += part;
    }
  }

  // Copies between the pinned pages and the start of the chip's memory or of the staging file.
  void Transfer(const Pin& pin, size_t offset, size_t size, bool to_host) {
    if (tpu_) {
      namespace dma = devgate::drivers::tpu::dma;
      const uint64_t direction = to_host ? dma::kFromChip : dma::kToChip;
      Expect(tpu_->Transfer(direction, pin.handle + offset, size) == 0, "DMA failed");
      return;
    }
    io_uring_sqe request{};
    request.opcode = to_host ? IORING_OP_READ_FIXED : IORING_OP_WRITE_FIXED;
    request.fd = staging_->get();
    request.addr = reinterpret_cast<uintptr_t>(&pin.memory[offset]);
    request.len = static_cast<uint32_t>(size);
    request.buf_index = static_cast<uint16_t>(offset / piece_);
    Expect(rings_[pin.handle]->Run(request) == static_cast<int>(size), "fixed I/O failed");
  }

  std::optional<tpu_client::Tpu> tpu_;
  uint64_t next_device_address_ = 0;
  size_t mapped_buffers_ = 0;

  size_t piece_;
  std::optional<Fd> staging_;
  std::vector<std::unique_ptr<Ring>> rings_;
  std::vector<size_t> idle_rings_;
};

}  // namespace pinning
