#include "proxy/compiler/client.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <mutex>

#include "policy/base/text.h"
#include "proxy/compiler/lease_settings.h"
#include "proxy/compiler/protocol.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::compiler {
namespace {

// The broker itself compiles a policy from the lease settings, so their limit is lower.
constexpr size_t kMaxSettingsBytes = 256 << 10;
constexpr size_t kMaxSummaryBytes = 64 << 20;

// The right to run one compiler. The count is process-wide, since a reload makes a new broker.
class CompilerSlot {
 public:
  explicit CompilerSlot(std::string tenant) : tenant_(std::move(tenant)) {}
  CompilerSlot(const CompilerSlot&) = delete;
  CompilerSlot& operator=(const CompilerSlot&) = delete;
  CompilerSlot(CompilerSlot&&) = delete;
  CompilerSlot& operator=(CompilerSlot&&) = delete;
  ~CompilerSlot() {
    const std::scoped_lock lock(counts().mutex);
    if (is_taken_ && --counts().by_tenant[tenant_] == 0) counts().by_tenant.erase(tenant_);
  }

  bool try_to_take() {
    constexpr int kMaxAtOnce = 2;
    const std::scoped_lock lock(counts().mutex);
    int& taken = counts().by_tenant[tenant_];
    is_taken_ = taken < kMaxAtOnce;
    if (is_taken_) ++taken;
    return is_taken_;
  }

 private:
  struct Counts {
    std::mutex mutex;
    std::map<std::string, int> by_tenant;
  };

  static Counts& counts() {
    static Counts all;
    return all;
  }

  std::string tenant_;
  bool is_taken_ = false;
};

Result<std::string> read_answer(int socket, size_t limit, const os::Cancelled& cancelled) {
  constexpr std::chrono::milliseconds kBetweenLooks{100};
  const auto deadline = std::chrono::steady_clock::now() + kDeadline;
  std::string answer;
  std::array<char, 16 << 10> block{};
  while (std::chrono::steady_clock::now() < deadline) {
    if (!os::wait_readable(socket, kBetweenLooks)) {
      if (cancelled && cancelled()) return fail("the request was cancelled");
      continue;
    }
    const ssize_t length = TEMP_FAILURE_RETRY(::read(socket, block.data(), block.size()));
    if (length <= 0) return answer;
    answer.append(block.data(), static_cast<size_t>(length));
    if (answer.size() > limit)
      return fail("the policy compiles to more than " + format_bytes(limit) + "; make it simpler");
  }
  return fail(fmt::format("the policy was not compiled within {} s", kDeadline.count()));
}

Result<std::string> run_compiler(const Writer& job, size_t limit, const os::Cancelled& cancelled) {
  const std::string program = TRY(os::find_program("devgate-compile"));
  const os::UniqueFd file = TRY(explain(os::memfd_holding(job.bytes()), "memfd"));
  os::SocketPair stream = TRY(explain(os::make_stream(), "socketpair"));
  const auto child = os::spawn(program, std::array{file.get(), stream.far.get()});
  // The daemon reaps its children at once, so this one may have answered and gone.
  if (!child && child.error() != Errno{ESRCH})
    return fail(program + ": " + describe(child.error()));
  stream.far = {};
  Result<std::string> answer = read_answer(stream.near.get(), limit, cancelled);
  if (child && os::signal_process(child->pidfd.get(), SIGKILL))
    os::wait_readable(child->pidfd.get(), kDeadline);
  return answer;
}

Result<std::string> ask(const Writer& job, size_t limit, const Queue& queue) {
  constexpr std::chrono::seconds kLongestWait{60};
  constexpr size_t kMaxCauseBytes = 4096;
  CompilerSlot slot(queue.tenant);
  for (const os::Backoff backoff(queue.cancelled); !slot.try_to_take();) {
    if (!backoff.pause(kLongestWait)) {
      return fail(fmt::format(
          "gave up after {} s waiting for other policies of tenant {} to compile; try again",
          kLongestWait.count(), queue.tenant));
    }
  }
  const std::string answer = TRY(run_compiler(job, limit, queue.cancelled));
  if (answer.starts_with(kAccepted)) return answer.substr(1);
  if (answer.starts_with(kRefused)) return fail(printable(answer.substr(1, kMaxCauseBytes)));
  return fail("the compiler crashed on the policy");
}

void write_files(const std::vector<Source>& files, Writer& out) {
  out.number(files.size());
  for (const Source& file : files) out.text(file.name).text(file.text).number(file.shipped ? 1 : 0);
}

void write_sources(const policy::Sources& sources, Writer& out) {
  write_files(sources.profiles, out);
  write_files(sources.policies, out);
}

bool is_printable(std::string_view text, bool has_lines) {
  return std::ranges::all_of(text, [&](char letter) {
    return (letter >= ' ' && letter <= '~') || (has_lines && letter == '\n');
  });
}

}  // namespace

// All but the canonical policy goes to logs and to root's terminal.
Result<PolicySummary> read_summary(const std::string& answer) {
  Reader in(answer);
  PolicySummary summary;
  summary.in_force = TRY(in.canonical_policy());
  for (std::string* text : {&summary.digest, &summary.text, &summary.json}) *text = TRY(in.text());
  for (std::vector<std::string>* names : {&summary.applied, &summary.unreachable}) {
    for (const std::string& name : TRY(in.texts())) names->push_back(printable(name));
  }
  if (summary.digest.size() != policy::digest_of({}).size() ||
      !is_printable(summary.digest, false) || !is_printable(summary.text, true) ||
      !is_printable(summary.json, true)) {
    return fail("the policy compiler's report is malformed");
  }
  return summary;
}

Result<Source> check(const std::string& tenant, const policy::Sources& own,
                     const policy::Catalog& compiled, const std::vector<Source>& requested,
                     const Queue& queue) {
  Writer job;
  write_sources(own, job.number(kCheck).text(tenant));
  write_files(requested, job);
  const std::string answer = TRY(ask(job, kMaxSettingsBytes, queue));
  Reader in(answer);
  return decode_lease_settings(compiled, in);
}

Result<PolicySummary> summarize_start(const policy::Sources& sources,
                                      const std::vector<std::string>& profiles,
                                      const Queue& queue) {
  Writer job;
  write_sources(sources, job.number(kSummarizeStart).texts(profiles));
  return ask(job, kMaxSummaryBytes, queue).and_then(&read_summary);
}

Result<PolicySummary> summarize_reload(const policy::Sources& first, const policy::Sources& wanted,
                                       const ReloadedSandbox& sandbox) {
  Writer job;
  job.number(kSummarizeReload)
      .text(sandbox.id)
      .texts(sandbox.profiles)
      .canonical_policy(sandbox.in_force);
  job.number(sandbox.within_first ? 1 : 0);
  write_sources(first, job);
  write_sources(wanted, job);
  return ask(job, kMaxSummaryBytes, {}).and_then(&read_summary);
}

}  // namespace devgate::compiler
