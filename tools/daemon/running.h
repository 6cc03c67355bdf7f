// The configuration that the daemon is running with. Safe from any number of threads.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "proxy/broker/reload.h"
#include "tools/daemon/config.h"

namespace devgate {

class Running {
 public:
  static Result<std::unique_ptr<Running>> start(DaemonOptions options);

  // As it was at the start. A reload changes only what the broker has.
  const DaemonConfig& config() const { return config_; }

  // Hold it for one request.
  std::shared_ptr<const Broker> broker() const;
  std::string policy_digest() const;

  // Set before the first request. It hears of each sandbox before whoever asked for it does.
  void on_created(std::function<void(const SandboxState&)> hear) { created_ = std::move(hear); }
  // The same, of each new broker.
  void on_reloaded(std::function<void()> hear) { reloaded_ = std::move(hear); }

  Result<SandboxState> create(const SandboxRequest& request, const Cancelled& cancelled) const;
  // On an error, nothing has changed.
  Result<Reloaded> reload(bool dry_run);

 private:
  Running(DaemonOptions options, DaemonConfig config)
      : options_(std::move(options)), config_(std::move(config)) {}

  Result<Reloaded> take_new_config(bool dry_run);

  DaemonOptions options_;
  DaemonConfig config_;
  std::function<void(const SandboxState&)> created_;
  std::function<void()> reloaded_;
  std::mutex reloading_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Broker> broker_;
  std::string policy_digest_;
};

}  // namespace devgate
