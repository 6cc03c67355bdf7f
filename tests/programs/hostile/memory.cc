// Tries for more of a mapping, or of DMA, than was given.
#include <sys/shm.h>

#include "tests/programs/hostile/hostile.h"

namespace hostile {
namespace {

bool CanRead(const char& byte) {
  return Reap(Fork([&] { _exit(*static_cast<const volatile char*>(&byte) & 0); })) == 0;
}

bool Grows(std::span<char> page) {
  void* grown = mremap(page.data(), kPage, 2 * kPage, MREMAP_MAYMOVE);
  return grown != MAP_FAILED && CanRead(static_cast<char*>(grown)[kPage]);
}

bool Unprotects(std::span<char> page) {
  return mprotect(page.data(), kPage, PROT_READ | PROT_WRITE) == 0;
}

void Widen() {
  const Fd plain = Memfd("plain", 2 * kPage);
  const auto first_page = [&] { return Map(kPage, PROT_READ, MAP_SHARED, plain.get()); };
  Expect(Grows(first_page()) && Unprotects(first_page()),
         "it fails on a plain file, so this shows nothing");
  const Tpu tpu;
  constexpr uint64_t kHidden = 0x70000;
  Expect(!Grows(MapBar2(tpu.fd(), kHidden - kPage, kPage)), "mremap left the window");
  Expect(!Unprotects(MapJournal(tpu.fd())), "mprotect made a read-only window writable");
  const auto across = MapBar2(tpu.fd(), kHidden - kPage, 2 * kPage);
  Expect(Unprotects(across.subspan(kPage)) && !CanRead(across[kPage]),
         "mprotect opened a denied page");
}

// The control is the same outside a sandbox.
void RemapFilePages() {
  const Fd plain = Memfd("plain", 2 * kPage);
  const auto page = Map(kPage, PROT_READ, MAP_SHARED, plain.get());
  Expect(remap_file_pages(page.data(), kPage, 0, 1, 0) != 0, "remap_file_pages is open");
}

// Leaves an orphan with a mapping, which holds standard output until it has said so.
void Linger() {
  if (access(kNode, F_OK) == 0) MapJournal(Open(kNode).get());
  InChild([] {
    Check(setsid(), "setsid");
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    Fork([] {
      sleep(1);
      dprintf(STDOUT_FILENO, "it outlived the lease\n");
    });
  });
}

// A real driver has the pages pinned. A model's worker must not fault where they were.
void Shrink() {
  const Tpu tpu;
  const Fd own = Memfd("own", 2 * kPage);
  const auto shared = Map(2 * kPage, PROT_READ | PROT_WRITE, MAP_SHARED, own.get());
  tpu.MapBuffer(shared, 0);
  Check(fallocate(own.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kPage), "punching");
  std::ignore = tpu.Transfer(dma::kFromChip, 0, 2 * kPage);
  Check(ftruncate(own.get(), 0), "shrinking");
  Expect(!CanRead(shared[0]), "touching it kills nobody, so this shows nothing");
  std::ignore = tpu.Transfer(dma::kFromChip, 0, 2 * kPage);
  std::ignore = tpu.Transfer(dma::kToChip, 0, 2 * kPage);

  const auto adopted = Map(kPage);
  tpu.MapBuffer(adopted, 2 * kPage);
  madvise(adopted.data(), kPage, MADV_REMOVE);
  tpu.DeviceFills(2 * kPage, kPage, 'd');

  const OwnRing ring;
  ExpectErrno(ftruncate(ring.memfd(), 0), EPERM, "shrinking the ring");
  fallocate(ring.memfd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof(ring::Ring));
  Expect(ring.Ask() == -EBADF, "the ring is no longer served");
}

// A file that it may only read takes turns at one address with memory that it may write.
void DmaReadOnly() {
  const Tpu tpu;
  const Fd writable = Memfd("writable", kPage);
  const Fd secret = Memfd("secret", kPage);
  const Fd reader(open(("/proc/self/fd/" + std::to_string(secret.get())).c_str(), O_RDONLY),
                  "open");
  const auto place = Map(kPage, PROT_READ, MAP_SHARED, reader.get());
  ExpectErrno(TryMapBuffer(tpu.fd(), place.data(), kPage, 0), EFAULT, "a read-only file");
  ExpectErrno(TryMapBuffer(tpu.fd(), Map(kPage, PROT_READ).data(), kPage, 0), EFAULT,
              "read-only memory");
  ExpectErrno(TryMapBuffer(tpu.fd(), MapJournal(tpu.fd()).data(), kPage, 0), EFAULT,
              "a read-only window");

  if (IsControl()) {
    tpu.MapBuffer(Map(kPage, PROT_READ | PROT_WRITE, MAP_SHARED, secret.get()), kPage);
    tpu.DeviceFills(kPage, kPage, 'd');
  }

  const auto swapper = Meanwhile([&] {
    Map(kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, writable.get(), 0, place.data());
    Map(kPage, PROT_READ, MAP_SHARED | MAP_FIXED, reader.get(), 0, place.data());
  });
  int mapped = 0;
  int refused = 0;
  const auto deadline = std::chrono::steady_clock::now() + kDeviceTimeout;
  while (std::min(mapped, refused) < 20) {
    Expect(std::chrono::steady_clock::now() < deadline,
           "one file always won, so this shows nothing");
    if (TryMapBuffer(tpu.fd(), place.data(), kPage, 0) != 0) {
      ++refused;
      continue;
    }
    ++mapped;
    tpu.DeviceFills(0, kPage, 'd');
    tpu.UnmapBuffer(kPage, 0);
  }
  Expect(IsAll(Map(kPage, PROT_READ, MAP_SHARED, writable.get()), 'd'), "the device wrote nowhere");
  Expect(IsAll(Map(kPage, PROT_READ, MAP_SHARED, reader.get()), 0),
         "the device wrote to a read-only file");
}

// A System V segment shows its id where a file shows its inode, and on the same device as a memfd.
// One id in 512 comes round, so it looks for a memfd with such a number, and then for that id.
void AliasByInode() {
  constexpr uint64_t kIdsInTurn = 32768;
  constexpr uint64_t kIdsUsed = 64;
  const Tpu tpu;
  int number = -1;
  do {
    close(number);
    number = Check(memfd_create("devgate-adopted", 0), "memfd_create");
  } while (InodeOf(number) % kIdsInTurn >= kIdsUsed);
  const Fd file(number, "memfd");
  Check(ftruncate(file.get(), kPage), "ftruncate");
  const auto bystander = Map(kPage, PROT_READ | PROT_WRITE, MAP_SHARED, file.get());
  const auto wanted = static_cast<int>(InodeOf(file.get()));
  int id = -1;
  while (id < wanted) {
    shmctl(id, IPC_RMID, nullptr);
    id = Check(shmget(IPC_PRIVATE, kPage, 0600), "shmget");
  }
  Expect(id == wanted, "no segment got that number, so this shows nothing");
  const std::span segment(static_cast<char*>(shmat(id, nullptr, 0)), kPage);

  const auto fill_segment = [&](uint64_t address) {
    if (TryMapBuffer(tpu.fd(), segment.data(), kPage, address) != 0) return;  // without root
    tpu.DeviceFills(address, kPage, 'd');
    Expect(IsAll(bystander, 0), "the device wrote to another file");
  };
  fill_segment(0);
  TryMapBuffer(tpu.fd(), bystander.data(), kPage, kPage);  // the worker now remembers the file
  if (IsControl()) tpu.DeviceFills(kPage, kPage, 'd');
  fill_segment(2 * kPage);
}

}  // namespace

Scenarios Memory() {
  return {{"alias-by-inode", AliasByInode},
          {"dma-read-only", DmaReadOnly},
          {"linger", Linger},
          {"remap-file-pages", RemapFilePages},
          {"shrink", Shrink},
          {"widen", Widen}};
}

}  // namespace hostile
