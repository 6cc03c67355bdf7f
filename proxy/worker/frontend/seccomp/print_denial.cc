#include "proxy/worker/frontend/seccomp/print_denial.h"

#include <fmt/core.h>

#include <cstring>

#include "policy/base/text.h"
#include "proxy/os/files.h"
#include "proxy/os/waiting.h"

namespace devgate::frontend {

void print_denial(task::TracerClient& tracer, const gate::Subject& subject, const Refusal& refusal,
                  gate::Caller& caller) {
  constexpr size_t kLongestLine = 1024;  // a pipe with any room takes this much whole
  const Checked<pid_t> process = caller.process();
  if (!process) return;
  const auto stream = tracer.look_up(tracer::Op::kFetchStandardError, *process);
  if (!stream || !os::wait_writable(stream->descriptor.get(), {})) return;
  const char* name = strerrorname_np(refusal.rule.error);
  std::string error = name == nullptr ? "an error" : name;
  if (refusal.rule.status != 0) error = fmt::format("status {:#x}", refusal.rule.status);
  const std::string line = fmt::format("devgate: refused {}{}{}{}{} with {}, by rule {}: {}",
                                       subject.request, refusal.detail.empty() ? "" : " ",
                                       refusal.detail, subject.device.empty() ? "" : " on ",
                                       subject.device, error, refusal.rule.id, refusal.rule.reason);
  std::ignore =
      os::write_all(stream->descriptor.get(), printable(line).substr(0, kLongestLine) + "\n");
}

}  // namespace devgate::frontend
