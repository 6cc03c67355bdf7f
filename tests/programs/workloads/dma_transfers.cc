// After DMA of private memory, a blocking transfer is whole unless a handler interrupts it.
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "tests/programs/workloads/disk_file.h"
#include "tests/programs/workloads/disturbances.h"

using namespace dma_scenarios;

namespace {

constexpr size_t kSize = kMiB;
// Each part is larger than the channel's buffer, so that the call gets on between disturbances.
constexpr size_t kPart = 200'001;

// No shift by a whole number of pages or parts leaves these bytes the same.
std::vector<char> Pattern() {
  std::vector<char> bytes(kSize);
  for (size_t i = 0; i < kSize; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

// They are uneven, so that a call which is cut short must go on from the middle of one.
std::array<iovec, 4> Pieces(std::span<char> bytes) {
  constexpr size_t kFirst = 1000;
  constexpr size_t kSecond = 300'000;
  return {{{bytes.data(), kFirst},
           {nullptr, 0},
           {&bytes[kFirst], kSecond - kFirst},
           {&bytes[kSecond], bytes.size() - kSecond}}};
}

void ExpectUnchanged(const std::array<iovec, 4>& pieces, std::span<char> bytes) {
  Expect(std::memcmp(pieces.data(), Pieces(bytes).data(), sizeof pieces) == 0,
         "the call's vector was changed");
}

long Writev(int fd, std::span<char> bytes) {
  auto pieces = Pieces(bytes);
  const long result = writev(fd, pieces.data(), pieces.size());
  ExpectUnchanged(pieces, bytes);
  return result;
}

long SendWithDescriptor(int fd, std::span<iovec> pieces) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  const msghdr message{.msg_iov = pieces.data(),
                       .msg_iovlen = pieces.size(),
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  const Fd passed = NewEventFd();
  const int number = passed.get();
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof number);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  return sendmsg(fd, &message, 0);
}

// Also sends a descriptor, which must arrive once however often the call is resumed.
long Sendmsg(int fd, std::span<char> bytes) {
  auto pieces = Pieces(bytes);
  const long result = SendWithDescriptor(fd, pieces);
  ExpectUnchanged(pieces, bytes);
  return result;
}

long Sendfile(int fd, std::span<char> bytes) {
  const Fd file(memfd_create("sent", 0), "memfd_create");
  Check(write(file.get(), bytes.data(), bytes.size()), "write");
  off_t offset = 0;
  const long result = sendfile(fd, file.get(), &offset, bytes.size());
  Expect(offset == result, "sendfile left another offset");
  return result;
}

struct Transfer {
  const char* name;
  long (*call)(int fd, std::span<char> bytes);
  bool on_pipe = false;
  bool receives = false;
  int descriptors = 0;
};

constexpr std::array<Transfer, 6> kTransfers{{
    {.name = "write",
     .call = [](int fd, std::span<char> bytes) { return write(fd, bytes.data(), bytes.size()); },
     .on_pipe = true},
    {.name = "writev", .call = Writev, .on_pipe = true},
    {.name = "send",
     .call = [](int fd, std::span<char> bytes) { return send(fd, bytes.data(), bytes.size(), 0); }},
    {.name = "sendmsg", .call = Sendmsg, .descriptors = 1},
    {.name = "sendfile", .call = Sendfile},
    {.name = "recv",
     .call =
         [](int fd, std::span<char> bytes) {
           return recv(fd, bytes.data(), bytes.size(), MSG_WAITALL);
         },
     .receives = true},
}};

// A pipe or a socket. The call under test has the near end, and a sibling serves the far one.
class Channel {
 public:
  explicit Channel(const Transfer& transfer) : Channel(transfer, MakeEnds(transfer)) {}

  long Call() { return transfer_.call(near_.get(), transfer_.receives ? received_ : sent_); }

  // Lets `size` more bytes through, or as many as it can before the call returns.
  void Serve(size_t size, const WatchedCall& call) {
    const size_t end = std::min(kSize, served_ + size);
    WaitUntil(
        [&] {
          const bool returned = call.has_returned();
          if (returned && transfer_.receives) return true;
          while (served_ < end && ServeSome(end - served_)) continue;
          return returned || served_ == end;
        },
        "the transfer");
  }

  void ExpectDelivered(size_t size) const {
    Expect(served_ == size, "the result is not the number of bytes that were moved");
    Expect(std::memcmp(sent_.data(), received_.data(), size) == 0, "other bytes arrived");
    Expect(descriptors_ == transfer_.descriptors, "the descriptor did not arrive exactly once");
  }

 private:
  Channel(const Transfer& transfer, std::array<int, 2> ends)
      : transfer_(transfer), far_(ends[0], "far end"), near_(ends[1], "near end") {
    Check(fcntl(far_.get(), F_SETFL, O_NONBLOCK), "F_SETFL");
  }

  static std::array<int, 2> MakeEnds(const Transfer& transfer) {
    std::array<int, 2> ends{};
    if (transfer.on_pipe) {
      Check(pipe(ends.data()), "pipe");
      return ends;
    }
    Check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
    const int buffer = 32 << 10;
    Check(setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer), "SO_SNDBUF");
    return ends;
  }

  bool ServeSome(size_t size) {
    const long moved = transfer_.receives ? write(far_.get(), &sent_[served_], size) : Take(size);
    if (moved < 0 && errno == EAGAIN) return false;
    served_ += static_cast<size_t>(Check(moved, "the far end"));
    return true;
  }

  long Take(size_t size) {
    if (transfer_.on_pipe) return read(far_.get(), &received_[served_], size);
    iovec piece{&received_[served_], size};
    // With no room for control data, the kernel drops a descriptor and says so.
    msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
    const long result = recvmsg(far_.get(), &message, 0);
    if (message.msg_flags & MSG_CTRUNC) ++descriptors_;
    return result;
  }

  const Transfer& transfer_;
  Fd far_;
  Fd near_;
  std::vector<char> sent_ = Pattern();
  std::vector<char> received_ = std::vector<char>(kSize);
  size_t served_ = 0;
  int descriptors_ = 0;
};

// Disturbs the call after each of its first parts. Then it is let finish, or is interrupted.
void TransferDisturbed(const Transfer& transfer, const std::vector<Disturbance>& disturbances,
                       Phase phase, bool interrupted, Device& device, Children& children) {
  Channel channel(transfer);
  WatchedCall call;
  long result = 0;
  BringTo(phase, device, Filled(Map(kPage), 'p'));
  {
    const Sibling sibling([&] {
      for (const Disturbance how : disturbances) {
        channel.Serve(kPart, call);
        call.AwaitSleep();
        Disturb(how, phase, device, children);
        call.AwaitSleep();
      }
      // SA_RESTART does not restart a call that has moved some bytes.
      if (interrupted) call.Interrupt(SA_RESTART);
      channel.Serve(kSize, call);
    });
    result = call.Make([&] { return channel.Call(); });
  }
  const auto moved = static_cast<size_t>(Check(result, transfer.name));
  if (interrupted ? moved < disturbances.size() * kPart || moved == kSize : moved != kSize) {
    throw std::runtime_error(transfer.name + (" gave " + std::to_string(moved)));
  }
  channel.ExpectDelivered(moved);
}

void EachTransfer(const std::vector<Disturbance>& disturbances, Phase phase, bool interrupted) {
  Children children;
  Device device;
  int failures = 0;
  for (const Transfer& transfer : kTransfers) {
    failures += Report(
        [&] { TransferDisturbed(transfer, disturbances, phase, interrupted, device, children); });
  }
  Expect(failures == 0, "a transfer went wrong");
}

void Interrupted(Phase phase) {
  EachTransfer({Disturbance::kChildExits, Disturbance::kSiblingMaps, Disturbance::kSiblingForks},
               phase, /*interrupted=*/true);
}

// A descriptor ends a receive that waits for more. To go on would lose the next one.
void ReceiveEndsAtDescriptor(Phase phase) {
  Device device;
  BringTo(phase, device, Filled(Map(kPage), 'p'));
  std::array<int, 2> ends{};
  Check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
  std::array<char, 16> bytes{};
  iovec half{bytes.data(), bytes.size() / 2};
  for (int i = 0; i < 2; ++i) Check(SendWithDescriptor(ends[0], {&half, 1}), "sendmsg");
  for (int i = 0; i < 2; ++i) {
    iovec whole{bytes.data(), bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{.msg_iov = &whole,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    Expect(recvmsg(ends[1], &message, MSG_WAITALL) == bytes.size() / 2, "the receive went on");
    Expect(message.msg_controllen != 0, "a descriptor was lost");
  }
}

// These never sleep, but look for a signal after each page. To adopt the memory of a file, the
// tracer stops the other threads, which counts as one.
void BulkCallsAreWhole() {
  constexpr size_t kSlice = 64;
  const int rounds = IsEmulated() ? 1 : 20;
  const auto buffer = Map(8 * kMiB);
  const DiskFile file(kPage, 'f');
  Device device;
  const BusySibling mapper([&] {
    const auto page = Map(kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.fd());
    BringTo(Phase::kUnmapped, device, page);
    Check(munmap(page.data(), page.size()), "munmap");
  });
  const auto expect_whole = [&](long result, const char* call) {
    Expect(Check(result, call) == std::ssize(buffer), (call + std::string(" was short")).c_str());
  };
  const Fd zeros(open("/dev/zero", O_RDONLY), "open");
  for (int round = 0; round < rounds; ++round) {
    expect_whole(getrandom(buffer.data(), buffer.size(), 0), "getrandom");
    Expect(!IsAll(buffer.last(kSlice), 0), "getrandom missed the end");
    expect_whole(read(zeros.get(), buffer.data(), buffer.size()), "read");
    Expect(IsAll(buffer, 0), "the read missed some bytes");
  }
}

}  // namespace

int main(int count, char** words) {
  const auto phases = {Phase::kPinned, Phase::kUnmapped};
  Scenarios all;
  for (const auto& [name, how] : Disturbances()) {
    all.Add(name, phases,
            [how](Phase phase) { EachTransfer({how, how, how}, phase, /*interrupted=*/false); });
  }
  all.Add("bulk-calls", BulkCallsAreWhole);
  all.Add("descriptor-ends-receive", {Phase::kPinned}, ReceiveEndsAtDescriptor);
  all.Add("handler", phases, Interrupted);
  return all.Run(count, words);
}
