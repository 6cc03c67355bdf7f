// Maps a card's DRAM directly. Only a descriptor can be mapped, so this file uses system calls,
// which the sandbox's filter passes to the gate, and not the platform's connection.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "client/core/boundary.h"
#include "client/devices/tenstorrent/card.h"
#include "client/devices/tenstorrent/tlb.h"

namespace devgate::library::tenstorrent {
namespace {

// Where the driver puts the first window. The gate repeats the windows in a region of its own.
constexpr uint64_t kMmapTlbUc = 0x60'0000'0000;
constexpr std::string_view kDirectRegion = "direct_windows";

// A failed system call does not say which rule refused it.
Status refused(const char* call, int code = errno) {
  return failure(code, "client.direct-window",
                 "The gate or the driver refused a direct window. The audit log says why.", call);
}

// In a sandbox, opening the node returns a proxy descriptor. It is a socket, though the preload
// library hides that from fstat.
Status open_proxy_fd(const std::string& node, Fd& file) {
  const auto fd = static_cast<int>(TEMP_FAILURE_RETRY(::open(node.c_str(), O_RDWR | O_CLOEXEC)));
  if (fd < 0 && errno != ENOENT) return refused("open");
  file = Fd(fd);
  sockaddr name{};
  socklen_t length = sizeof(name);
  if (fd >= 0 && ::getsockname(fd, &name, &length) == 0) return nullptr;
  return failure(ENOTSUP, "client.no-sandbox",
                 "Only a process inside the sandbox can map a direct window.", node);
}

}  // namespace

// Each direct window has its own file, since the gate frees such a window only with its file.
// NOLINTNEXTLINE(misc-use-internal-linkage): GCC rejects an anonymous type in a C handle.
class DirectWindow {
 public:
  DirectWindow() = default;
  DirectWindow(const DirectWindow&) = delete;
  DirectWindow& operator=(const DirectWindow&) = delete;
  ~DirectWindow() {
    if (!mapped_.empty()) ::munmap(mapped_.data(), mapped_.size());
  }

  // Call this only once.
  Status map(const Card& card, Place start, uint64_t size) {
    RETURN_IF_FAILED(card.chip->check(start, size));
    const auto sizes = card.chip->window_sizes;
    const auto window_size = std::ranges::find_if(
        sizes, [&](uint64_t each) { return size <= each - start.address % each; });
    if (window_size == sizes.end()) {
      return failure(ERANGE, "client.out-of-range", "No one window holds the span.",
                     "largest=" + std::to_string(sizes.back()));
    }
    const auto region =
        std::ranges::find(card.info->regions, kDirectRegion, &devgate_info::Region::name);
    if (region == card.info->regions.end()) return bad_answer("no region for direct windows");

    RETURN_IF_FAILED(open_proxy_fd(card.node, file_));
    AllocateTlb window{.size = *window_size};
    if (!ask(window)) return refused("ALLOCATE_TLB");
    auto aim = ConfigureTlb::unicast(window.id, window_start(start, *window_size));
    if (!ask(aim)) return refused("CONFIGURE_TLB");

    // The driver maps a window only from its start.
    lead_ = start.address % *window_size;
    return map_file(region->offset + (window.mmap_offset_uc - kMmapTlbUc), lead_ + size);
  }

  Bytes data() const { return mapped_.subspan(lead_); }

 private:
  template <class Call>
  bool ask(Call& call) const {
    return TEMP_FAILURE_RETRY(::ioctl(file_.get(), Call::kRequest, &call)) == 0;
  }

  Status map_file(uint64_t offset, size_t size) {
    void* start = nullptr;
    do {
      start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(),
                     static_cast<off_t>(offset));
    } while (start == MAP_FAILED && errno == EINTR);
    if (start == MAP_FAILED) return refused("mmap");
    mapped_ = bytes_at(start, size);
    return nullptr;
  }

  Fd file_;
  Bytes mapped_;
  size_t lead_ = 0;  // the mapped bytes before the requested start
};

}  // namespace devgate::library::tenstorrent

using namespace devgate::library;

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_tt_window : Object<tenstorrent::DirectWindow> {};

devgate_status* devgate_tt_window_map(devgate_tt_card* card, devgate_tt_place start, uint64_t size,
                                      devgate_tt_window** window) {
  return create(card, window, [&](devgate_tt_window& made) {
    made.state = std::make_shared<tenstorrent::DirectWindow>();
    return made.state->map(*card->state, start, size);
  });
}

void devgate_tt_window_destroy(devgate_tt_window* window) { destroy(window); }

void* devgate_tt_window_data(const devgate_tt_window* window) {
  return window->state->data().data();
}

uint64_t devgate_tt_window_size(const devgate_tt_window* window) {
  return window->state->data().size();
}
