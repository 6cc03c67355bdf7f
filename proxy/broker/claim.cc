#include "proxy/broker/claim.h"

#include <fmt/core.h>
#include <unistd.h>

#include "proxy/os/files.h"
#include "proxy/os/locks.h"

namespace devgate {
namespace {

// How long to wait for a sandbox that has just ended to be gone.
constexpr std::chrono::milliseconds kLeavingTime{500};

// A claim is a file that is named after its sandbox. Its size is the number of devices.
SysResult<Holdings> claims_in(int folder) {
  Holdings claims;
  for (const std::string& sandbox : TRY(list_folder(folder, "."))) {
    const auto file = open_at(folder, sandbox, O_RDONLY);
    if (!file && file.error() == Errno{ENOENT}) continue;
    if (!file) return tl::unexpected(file.error());
    if (lock_file(file->get(), false)) {
      ::unlinkat(folder, sandbox.c_str(), 0);  // its broker has died
    } else {
      claims[sandbox] = static_cast<size_t>(TRY(status_of(file->get())).st_size);
    }
  }
  return claims;
}

SysResult<UniqueFd> lock_folder(const std::string& path) {
  TRY(make_folders(path, 0700));
  UniqueFd folder = TRY(open_file(path, O_RDONLY | O_DIRECTORY));
  TRY(lock_file(folder.get(), true));
  return folder;
}

SysResult<UniqueFd> enter(int folder, const Claim::Wanted& wanted) {
  UniqueFd file = TRY(open_at(folder, wanted.sandbox, O_WRONLY | O_CREAT | O_EXCL, 0600));
  TRY(sys(::ftruncate(file.get(), static_cast<off_t>(wanted.devices))));
  TRY(lock_file(file.get(), false));
  return file;
}

}  // namespace

Result<std::unique_ptr<Claim>> Claim::make(const std::filesystem::path& folder,
                                           const Tenant& tenant, const Wanted& wanted,
                                           const std::function<Result<Holdings>()>& live,
                                           const Cancelled& cancelled) {
  const std::filesystem::path own = folder / ("of-" + tenant.name);  // a name may be ".."
  size_t held = 0;
  const Patience patience(cancelled);
  do {
    const UniqueFd locked = TRY(explain(lock_folder(own), own.native()));
    // Claims are read first, since a claim that goes meanwhile has failed or become a live sandbox.
    Holdings holdings = TRY(explain(claims_in(locked.get()), own.native()));
    holdings.merge(TRY(live()));
    held = 0;
    for (const auto& [sandbox, devices] : holdings) held += devices;
    if (held + wanted.devices <= tenant.max_devices) {
      UniqueFd lock = TRY(explain(enter(locked.get(), wanted), own.native()));
      return std::make_unique<Claim>(own / wanted.sandbox, std::move(lock));
    }
  } while (wanted.devices <= tenant.max_devices && patience.pause(kLeavingTime));
  return fail(
      fmt::format("tenant {} holds {} and asks for {} more, but its max_devices is {}; end one of "
                  "its sandboxes, or ask for fewer devices",
                  tenant.name, held, wanted.devices, tenant.max_devices));
}

Claim::~Claim() { ::unlink(path_.c_str()); }

}  // namespace devgate
