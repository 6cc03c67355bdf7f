#include "proxy/broker/claim.h"

#include <fmt/core.h>
#include <unistd.h>

#include "proxy/os/files.h"
#include "proxy/os/locks.h"

namespace devgate::broker {
namespace {

// How long to wait for a sandbox that has just ended to be gone.
constexpr std::chrono::milliseconds kExitGraceTime{500};

// A claim is a file that is named after its sandbox. Its size is the number of devices.
SysResult<DeviceUsage> claims_in(int dir) {
  DeviceUsage claims;
  for (const std::string& sandbox : TRY(os::list_dir(dir, "."))) {
    const auto file = os::open_at(dir, sandbox, O_RDONLY);
    if (!file && file.error() == Errno{ENOENT}) continue;
    if (!file) return tl::unexpected(file.error());
    if (os::lock_file(file->get(), false)) {
      ::unlinkat(dir, sandbox.c_str(), 0);  // its broker has died
    } else {
      claims[sandbox] = static_cast<size_t>(TRY(os::status_of(file->get())).st_size);
    }
  }
  return claims;
}

SysResult<os::UniqueFd> lock_dir(const std::string& path) {
  TRY(os::make_dirs(path, 0700));
  os::UniqueFd dir = TRY(os::open_file(path, O_RDONLY | O_DIRECTORY));
  TRY(os::lock_file(dir.get(), true));
  return dir;
}

SysResult<os::UniqueFd> enter(int dir, const Claim::Wanted& wanted) {
  os::UniqueFd file = TRY(os::open_at(dir, wanted.sandbox, O_WRONLY | O_CREAT | O_EXCL, 0600));
  TRY(sys(::ftruncate(file.get(), static_cast<off_t>(wanted.devices))));
  TRY(os::lock_file(file.get(), false));
  return file;
}

}  // namespace

Result<std::unique_ptr<Claim>> Claim::make(const std::filesystem::path& dir, const Tenant& tenant,
                                           const Wanted& wanted,
                                           const std::function<Result<DeviceUsage>()>& live,
                                           const os::Cancelled& cancelled) {
  const std::filesystem::path own = dir / ("of-" + tenant.name);  // a name may be ".."
  size_t held = 0;
  const os::Backoff backoff(cancelled);
  do {
    const os::UniqueFd locked = TRY(explain(lock_dir(own), own.native()));
    // Claims are read first, since a claim that goes meanwhile has failed or become a live sandbox.
    DeviceUsage usage = TRY(explain(claims_in(locked.get()), own.native()));
    usage.merge(TRY(live()));
    held = 0;
    for (const auto& [sandbox, devices] : usage) held += devices;
    if (held + wanted.devices <= tenant.max_devices) {
      os::UniqueFd lock = TRY(explain(enter(locked.get(), wanted), own.native()));
      return std::make_unique<Claim>(own / wanted.sandbox, std::move(lock));
    }
  } while (wanted.devices <= tenant.max_devices && backoff.pause(kExitGraceTime));
  return fail(
      fmt::format("tenant {} holds {} and asks for {} more, but its max_devices is {}; end one of "
                  "its sandboxes, or ask for fewer devices",
                  tenant.name, held, wanted.devices, tenant.max_devices));
}

Claim::~Claim() { ::unlink(path_.c_str()); }

}  // namespace devgate::broker
