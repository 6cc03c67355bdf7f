#include "proxy/launch/enter.h"

#include <cstdlib>

#include "proto/ring.h"
#include "proxy/launch/container_paths.h"
#include "proxy/os/files.h"
#include "proxy/os/listener.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"

namespace devgate {
namespace {

constexpr const char* kGlibcLoader = "/lib64/ld-linux-x86-64.so.2";
constexpr const char* kMuslLoader = "/lib/ld-musl-x86_64.so.1";

// Gives the offending value, which is the last of the error's three strings.
std::string cause_in(const ring::ErrorText& error) {
  std::string_view text(error.data(), error.size());
  for (int skipped = 0; skipped < 2; ++skipped) text.remove_prefix(text.find('\0') + 1);
  return std::string(text.substr(0, text.find('\0')));
}

// musl's programs cannot load the library. musl's loader skips a file that it cannot find and,
// unlike glibc's, does not expand $LIB, which is a directory at most three deep.
std::string preload_path() {
  const bool has_musl = ::access(kMuslLoader, F_OK) == 0;
  return std::string(has_musl ? "/$LIB/../../.." : "") + kContainerPreload;
}

// With --list the loader runs nothing. Some of its errors leave the exit code 0, so stderr counts.
SysResult<bool> glibc_can_preload(const std::string& path) {
  TRY(sys(::access(kGlibcLoader, X_OK)));
  const UniqueFd nowhere = TRY(open_file("/dev/null", O_WRONLY));
  SocketPair complaints = TRY(make_channel());
  const pid_t loader = TRY(sys(::fork()));
  if (loader == 0) {
    if (::dup2(nowhere.get(), STDOUT_FILENO) >= 0 &&
        ::dup2(complaints.far.get(), STDERR_FILENO) >= 0 &&
        ::setenv("LD_PRELOAD", path.c_str(), 1) == 0) {
      execute({kGlibcLoader, "--list", kContainerPreload});
    }
    std::_Exit(EXIT_FAILURE);
  }
  complaints.far = {};
  const bool silent = read_all(complaints.near.get()) == std::string();
  complaints.near = {};
  return TRY(wait_for_exit(loader)) == 0 && silent;
}

}  // namespace

Result<> enter_sandbox() {
  const std::string folder = std::string(kContainerRunFolder) + "/";
  const std::string filter = folder + "filter.bpf";
  const std::string socket = folder + ring::kSocketName;
  const std::string program = TRY(explain(read_file(AT_FDCWD, filter), filter));
  const UniqueFd worker = TRY(explain(connect_to(socket, SOCK_SEQPACKET), socket));
  {
    const UniqueFd listener =
        TRY(explain(Listener::install(program), "installing the seccomp filter"));
    TRY(explain(send_message(worker.get(), ring::Question{ring::Ask::kListener}, listener.get()),
                "sending the listener"));
  }
  ring::Answer answer;
  TRY(explain(receive_message(worker.get(), answer), "waiting for the worker"));
  if (answer.result < 0) return fail("the worker refuses this process: " + cause_in(answer.error));
  return {};
}

void offer_preload_library() {
  const char* turned_off = std::getenv("DEVGATE_NO_PRELOAD");
  if (turned_off != nullptr && std::string_view(turned_off) == "1") return;
  const std::string path = preload_path();
  if (!glibc_can_preload(path).value_or(false)) return;
  const char* others = std::getenv("LD_PRELOAD");
  ::setenv("LD_PRELOAD", (others == nullptr ? path : std::string(others) + ":" + path).c_str(), 1);
}

}  // namespace devgate
