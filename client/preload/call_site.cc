#include "client/preload/call_site.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string_view>

#include "client/preload/next.h"
#include "client/preload/usable.h"

namespace devgate::preload {
namespace {

using Code = std::string_view;

constexpr Code kSyscall = "\x0f\x05";
constexpr Code kLoadConstant = "\xb8";                 // mov $N,%eax
constexpr Code kLoadFromStack = "\x48\x8b\x44\x24";    // mov N(%rsp),%rax
constexpr Code kLoadFromFrame = "\x48\x8b\x45";        // mov N(%rbp),%rax
constexpr Code kCancellable = "\x4c\x89\x5c\x24\x08";  // mov %r11,8(%rsp), in __syscall_cancel_arch

uint64_t value_of(const mcontext_t& context, int name) {
  return static_cast<uint64_t>(context.gregs[name]);
}

template <class Value>
Value read_at(const void* place) {
  Value value{};
  std::memcpy(&value, place, sizeof(value));
  return value;
}

// Returns nothing if the code is unreadable: it may be execute-only, or start just after a hole.
Code code_before(uint64_t end) {
  constexpr size_t kLength = 32;
  // Most programs are interrupted at one place repeatedly, so this cache saves a system call.
  static std::atomic<uint64_t> last_readable;
  if (end != last_readable.load(std::memory_order_relaxed)) {
    if (!is_usable(end - kLength, kLength, false)) return {};
    last_readable.store(end, std::memory_order_relaxed);
  }
  return {static_cast<const char*>(pointer_to(end - kLength)), kLength};
}

// Returns the length of the first instruction if it only sets a register other than rax, from
// another register or to a constant. Otherwise it returns 0.
size_t length_of_argument_setup(Code code) {
  const auto byte = [&](size_t at) {
    return at < code.size() ? static_cast<uint8_t>(code[at]) : 0U;
  };
  const size_t start = (byte(0) & 0xf0) == 0x40 ? 1 : 0;
  const unsigned rex = start == 1 ? byte(0) : 0;
  const unsigned opcode = byte(start);
  const unsigned operands = byte(start + 1);
  const auto is_rax = [&](unsigned field) { return (field & 7) == 0 && (rex & 1) == 0; };
  if ((opcode & 0xf8) == 0xb8) return is_rax(opcode) || (rex & 8) != 0 ? 0 : start + 5;  // mov $N
  if (operands < 0xc0 || is_rax(operands)) return 0;
  if (opcode == 0xc7) return start + 6;                     // mov $N, sign-extended
  return opcode == 0x89 || opcode == 0x31 ? start + 2 : 0;  // mov, xor
}

bool only_sets_arguments(Code code) {
  while (!code.empty()) {
    const size_t length = length_of_argument_setup(code);
    if (length == 0 || length > code.size()) return false;
    code.remove_prefix(length);
  }
  return true;
}

// Returns the operand of the instruction that starts with `opcode`, if that is the last one in
// `code` to set rax. Otherwise it returns null.
const char* operand_of_last_load(Code code, Code opcode, size_t operand_size) {
  for (size_t start = code.size() - opcode.size() - operand_size; start > 0; --start) {
    Code rest = code;
    rest.remove_prefix(start);
    // After a REX.B prefix, the same opcode would set r8.
    if (rest.front() != opcode.front() || !rest.starts_with(opcode) ||
        (code[start - 1] & 0xf1) == 0x41) {
      continue;
    }
    rest.remove_prefix(opcode.size() + operand_size);
    if (only_sets_arguments(rest)) return &code[start + opcode.size()];
  }
  return nullptr;
}

std::optional<long> number_on_stack(uint64_t base, const char* displacement) {
  const uint64_t place = base + static_cast<uint64_t>(read_at<int8_t>(displacement));
  if (!is_usable(place, sizeof(long), false)) return std::nullopt;
  return read_at<long>(pointer_to(place));
}

// From glibc 2.41, a threaded program makes every cancellable call at one site, which does not keep
// the call's number. Of those calls, only `open` and a wait for process group 100 have AT_FDCWD as
// their first argument.
bool is_cancellable_open(const stub::Call& call) {
  const auto& [dir, path, flags, mode, fifth, sixth] = call.args;
  if (dir != static_cast<uint64_t>(AT_FDCWD) || path == 0 || (mode | fifth | sixth) != 0)
    return false;
  siginfo_t child{};
  return ::syscall(SYS_waitid, long{P_PGID}, long{-AT_FDCWD}, &child,
                   long{WEXITED | WNOHANG | WNOWAIT | __WALL}, nullptr) != 0 &&
         errno == ECHILD;
}

std::optional<long> number_of(const stub::Call& call, Code code, const mcontext_t& context) {
  if (const char* number = operand_of_last_load(code, kLoadConstant, sizeof(int32_t)))
    return read_at<int32_t>(number);
  if (const char* displacement = operand_of_last_load(code, kLoadFromStack, 1))
    return number_on_stack(value_of(context, REG_RSP), displacement);
  if (const char* displacement = operand_of_last_load(code, kLoadFromFrame, 1))
    return number_on_stack(value_of(context, REG_RBP), displacement);
  if (code.ends_with(kCancellable) && is_cancellable_open(call)) return SYS_openat;
  return std::nullopt;
}

}  // namespace

std::optional<stub::Call> call_just_made(const mcontext_t& context) {
  Code code = code_before(value_of(context, REG_RIP));
  if (!code.ends_with(kSyscall)) return std::nullopt;
  code.remove_suffix(kSyscall.size());
  stub::Call call{.args = {value_of(context, REG_RDI), value_of(context, REG_RSI),
                           value_of(context, REG_RDX), value_of(context, REG_R10),
                           value_of(context, REG_R8), value_of(context, REG_R9)}};
  const std::optional<long> number = number_of(call, code, context);
  if (!number) return std::nullopt;
  call.number = *number;
  return call;
}

}  // namespace devgate::preload
