#include "proxy/seccomp/notice.h"

#include <fmt/core.h>

#include <cstring>

#include "policy/text.h"
#include "proxy/os/files.h"
#include "proxy/os/waiting.h"

namespace devgate {

void give_notice(EscortClient& escort, const Subject& subject, const Refusal& refusal,
                 Caller& caller) {
  constexpr size_t kLongestLine = 1024;  // a pipe with any room takes this much whole
  const Checked<pid_t> process = caller.process();
  if (!process) return;
  const auto stream = escort.look_up(escort::Op::kFetchStandardError, *process);
  if (!stream || !wait_writable(stream->descriptor.get(), {})) return;
  const char* name = strerrorname_np(refusal.rule.error);
  std::string error = name == nullptr ? "an error" : name;
  if (refusal.rule.status != 0) error = fmt::format("status {:#x}", refusal.rule.status);
  const std::string line = fmt::format("devgate: refused {}{}{}{}{} with {}, by rule {}: {}",
                                       subject.request, refusal.detail.empty() ? "" : " ",
                                       refusal.detail, subject.device.empty() ? "" : " on ",
                                       subject.device, error, refusal.rule.id, refusal.rule.reason);
  std::ignore = write_all(stream->descriptor.get(), inert(line).substr(0, kLongestLine) + "\n");
}

}  // namespace devgate
