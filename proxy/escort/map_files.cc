#include "proxy/escort/map_files.h"

#include <fmt/core.h>

#include "proxy/escort/protocol.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"

namespace devgate::escort {
namespace {

struct Mapped {
  int64_t task = 0;
  Extent addresses;
};

}  // namespace

SysResult<UniqueFd> ask_for_mapped_file(int channel, pid_t task, Extent addresses) {
  TRY(send_message(channel, Mapped{task, addresses}));
  return receive_answer(channel).map([](Reply reply) { return std::move(reply.descriptor); });
}

bool serve_mapped_file(int channel) {
  Mapped asked;
  if (!receive_message(channel, asked)) return false;
  auto file = open_file(fmt::format("/proc/{}/map_files/{:x}-{:x}", asked.task,
                                    asked.addresses.start, asked.addresses.end),
                        O_PATH);
  return send_answer(channel, std::move(file).map(
                                  [](UniqueFd found) { return Reply{{}, std::move(found)}; }))
      .has_value();
}

}  // namespace devgate::escort
