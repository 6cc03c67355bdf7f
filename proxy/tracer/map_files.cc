#include "proxy/tracer/map_files.h"

#include <fmt/core.h>

#include "proxy/ipc/tracer_protocol.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"

namespace devgate::tracer {
namespace {

struct Mapped {
  int64_t task = 0;
  Extent addresses;
};

}  // namespace

SysResult<os::UniqueFd> ask_for_mapped_file(int channel, pid_t task, Extent addresses) {
  TRY(os::send_message(channel, Mapped{task, addresses}));
  return ipc::receive_reply(channel).map(
      [](ipc::Reply reply) { return std::move(reply.descriptor); });
}

bool serve_mapped_file(int channel) {
  Mapped asked;
  if (!os::receive_message(channel, asked)) return false;
  auto file = os::open_file(fmt::format("/proc/{}/map_files/{:x}-{:x}", asked.task,
                                        asked.addresses.start, asked.addresses.end),
                            O_PATH);
  return ipc::send_reply(channel, std::move(file).map([](os::UniqueFd found) {
           return ipc::Reply{{}, std::move(found)};
         }))
      .has_value();
}

}  // namespace devgate::tracer
