#include "client/core/side_channel.h"

#include <charconv>
#include <cstring>

namespace devgate::library {
namespace {

// Removes the text up to the separator, and returns it.
std::string take(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return std::string(field);
}

template <class Number>
Number take_number(std::string_view& fields, Number otherwise) {
  const std::string field = take(fields, '\t');
  std::from_chars(field.data(), field.data() + field.size(), otherwise);
  return otherwise;
}

void read_agent(std::string_view fields, devgate_info& info) {
  for (std::string* text : {&info.agent_type, &info.agent_name, &info.agent_gfxip}) {
    *text = take(fields, '\t');
  }
  const auto next = [&]<class Number>(Number& field) { field = take_number(fields, Number{0}); };
  const auto read = [&](auto&... each) { (next(each), ...); };
  devgate_agent& agent = info.agent.emplace();
  read(agent.index, agent.max_wave_size, agent.max_queue_size, agent.cu_num, agent.simds_per_cu,
       agent.se_num, agent.shader_arrays_per_se, agent.waves_per_cu, agent.compute_units_per_sh,
       agent.wave_slots_per_simd, agent.pci_domain, agent.pci_location_id, agent.gpu_id,
       agent.vram_bytes, agent.gtt_bytes, agent.queues, agent.max_priority);
}

void read_line(std::string_view fields, std::vector<devgate_info>& devices) {
  const auto text = [&] { return take(fields, '\t'); };
  const auto size = [&] { return take_number(fields, uint64_t{0}); };
  const std::string kind = text();
  if (kind == "device") {
    devices.push_back({text(), text(), size() != 0, text(), text(), take_number(fields, -1)});
  } else if (kind == "node" && !devices.empty()) {
    devices.back().nodes.push_back(text());
  } else if (kind == "region" && !devices.empty()) {
    devices.back().regions.push_back({text(), text(), size(), size()});
  } else if (kind == "agent" && !devices.empty()) {
    read_agent(fields, devices.back());
  }
}

}  // namespace

Status refusal(int64_t result, const ring::ErrorText& text) {
  std::string_view rest(text.data(), text.size());
  const std::string rule = take(rest, '\0');
  const std::string reason = take(rest, '\0');
  return failure(static_cast<int>(-result), rule, reason, take(rest, '\0'));
}

Status SideChannel::ask(const ring::RequestMessage& request, Reply& reply) {
  iovec body{&reply.answer, sizeof reply.answer};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const std::scoped_lock lock(turn_);
  if (TEMP_FAILURE_RETRY(::send(socket_.get(), &request, sizeof request, MSG_NOSIGNAL)) < 0) {
    return errno == EPIPE || errno == ECONNRESET ? disconnected() : system_failure("send");
  }
  const ssize_t size = TEMP_FAILURE_RETRY(::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC));
  if (size <= 0) {
    ::shutdown(socket_.get(), SHUT_RDWR);  // a late reply must not reach the next request
    return disconnected();
  }
  if (const cmsghdr* passed = CMSG_FIRSTHDR(&message);
      passed && passed->cmsg_type == SCM_RIGHTS && passed->cmsg_len >= CMSG_LEN(sizeof(int))) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(passed), sizeof fd);
    reply.fd = Fd(fd);
  }
  if (std::cmp_less(size, sizeof reply.answer)) return bad_answer("a short message");
  return reply.answer.result < 0 ? refusal(reply.answer.result, reply.answer.error) : nullptr;
}

Status SideChannel::ask_for_descriptor(const ring::RequestMessage& request, Reply& reply) {
  RETURN_IF_FAILED(ask(request, reply));
  if (reply.fd.get() >= 0) return nullptr;
  // The kernel drops a descriptor for which this process has no room.
  if (request.op == ring::ControlOp::kBuffer || request.op == ring::ControlOp::kEvent) {
    ask({ring::ControlOp::kClose, static_cast<int32_t>(reply.answer.result)}, reply);
  }
  return system_failure("recvmsg", EMFILE);
}

Status SideChannel::list_devices(std::vector<devgate_info>& devices) {
  Reply reply;
  RETURN_IF_FAILED(ask_for_descriptor({ring::ControlOp::kListDevices}, reply));
  std::string text;
  std::array<char, 4096> block{};
  while (const ssize_t size =
             ::pread(reply.fd.get(), block.data(), block.size(), std::ssize(text))) {
    if (size < 0) return system_failure("pread");
    text.append(block.data(), static_cast<size_t>(size));
  }
  for (std::string_view rest = text; !rest.empty();) read_line(take(rest, '\n'), devices);
  return nullptr;
}

}  // namespace devgate::library
