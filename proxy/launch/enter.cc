#include "proxy/launch/enter.h"

#include <cstdlib>

#include "proto/ring.h"
#include "proxy/ipc/container_paths.h"
#include "proxy/launch/library_opens.h"
#include "proxy/os/files.h"
#include "proxy/os/listener.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"

namespace devgate::launch {
namespace {

constexpr const char* kGlibcLoader = "/lib64/ld-linux-x86-64.so.2";
constexpr const char* kMuslLoader = "/lib/ld-musl-x86_64.so.1";

// Gives the offending value, which is the last of the error's three strings.
std::string cause_in(const ring::ErrorText& error) {
  std::string_view text(error.data(), error.size());
  for (int skipped = 0; skipped < 2; ++skipped) text.remove_prefix(text.find('\0') + 1);
  return std::string(text.substr(0, text.find('\0')));
}

bool has_musl() { return ::access(kMuslLoader, F_OK) == 0; }

// musl's programs cannot load the library. musl's loader skips a file that it cannot find and,
// unlike glibc's, does not expand $LIB, which is a directory at most three deep.
std::string preload_path() {
  return std::string(has_musl() ? "/$LIB/../../.." : "") + ipc::kContainerPreload;
}

// With --list the loader runs nothing. Some of its errors leave the exit code 0, so stderr counts.
// The loader is the image's, so it runs under `filter`, unless this process has one already. Nobody
// listens to that filter, and so a call that it traps fails.
SysResult<bool> glibc_can_preload(const std::string& filter) {
  const char* turned_off = std::getenv("DEVGATE_NO_PRELOAD");
  if (turned_off != nullptr && std::string_view(turned_off) == "1") return false;
  const std::string path = preload_path();
  TRY(sys(::access(kGlibcLoader, X_OK)));
  const os::UniqueFd nowhere = TRY(os::open_file("/dev/null", O_WRONLY));
  os::SocketPair errors = TRY(os::make_channel());
  const pid_t loader = TRY(sys(::fork()));
  if (loader == 0) {
    if (!filter.empty() && !os::Listener::install(filter)) std::_Exit(EXIT_FAILURE);
    if (::dup2(nowhere.get(), STDOUT_FILENO) >= 0 && ::dup2(errors.far.get(), STDERR_FILENO) >= 0 &&
        ::setenv("LD_PRELOAD", path.c_str(), 1) == 0) {
      os::execute({kGlibcLoader, "--list", ipc::kContainerPreload});
    }
    std::_Exit(EXIT_FAILURE);
  }
  errors.far = {};
  const bool silent = os::read_all(errors.near.get()) == std::string();
  errors.near = {};
  return TRY(os::wait_for_exit(loader)) == 0 && silent;
}

// Names the SELinux label or AppArmor profile that confines this process, and the remedy. Gives
// nothing if there is none.
std::string confinement() {
  const auto label_in = [](const char* file) {
    const std::string text = os::read_file(AT_FDCWD, file).value_or("");
    return text.substr(0, text.find_first_of(std::string_view("\n\0", 2)));
  };
  if (const std::string profile = label_in("/proc/self/attr/apparmor/current"); !profile.empty()) {
    if (profile == "unconfined") return "";
    return "; the container's AppArmor profile, " + profile +
           ", must allow /dev/devgate/** and Unix sockets, and have the flag attach_disconnected";
  }
  const std::string label = label_in("/proc/self/attr/current");
  if (label.find(':') == std::string::npos) return "";
  return "; SELinux confines the container as " + label +
         ", so the host needs devgate's policy module: run `devgate doctor` there";
}

// Everyone may use the sandbox's files, so a refusal points to a security module.
template <class T>
Result<T> explain_access(SysResult<T> result, const std::string& what) {
  if (result || result.error() != Errno{EACCES}) return explain(std::move(result), what);
  return fail(what + ": " + describe(result.error()) + confinement());
}

Result<> install_filter(const std::string& program) {
  const std::string socket = std::string(ipc::kContainerDevDir) + "/" + ring::kSocketName;
  const os::UniqueFd worker = TRY(explain_access(os::connect_to(socket, SOCK_SEQPACKET), socket));
  {
    const os::UniqueFd listener =
        TRY(explain(os::Listener::install(program), "installing the seccomp filter"));
    TRY(explain_access(
        os::send_message(worker.get(), ring::RequestMessage{ring::ControlOp::kListener},
                         listener.get()),
        "sending the listener"));
  }
  ring::ReplyMessage answer;
  TRY(explain_access(os::receive_message(worker.get(), answer), "waiting for the worker"));
  if (answer.result < 0) return fail("the worker refuses this process: " + cause_in(answer.error));
  return {};
}

}  // namespace

Result<> enter_sandbox() {
  const std::string file = std::string(ipc::kContainerDevDir) + "/filter.bpf";
  const std::string filter = TRY(explain_access(os::read_file(AT_FDCWD, file), file));
  // The library stands in for the opens that this filter passes, but not in musl's programs.
  const std::string lighter = passing_library_opens(filter);
  const bool is_lighter = !has_musl() && glibc_can_preload(lighter).value_or(false);
  TRY(install_filter(is_lighter ? lighter : filter));
  // A loader that is mapped at a low address needs a listener, so it gets a second try.
  if (!is_lighter && !glibc_can_preload("").value_or(false)) return {};
  const std::string path = preload_path();
  const char* others = std::getenv("LD_PRELOAD");
  ::setenv("LD_PRELOAD", (others == nullptr ? path : std::string(others) + ":" + path).c_str(), 1);
  return {};
}

}  // namespace devgate::launch
