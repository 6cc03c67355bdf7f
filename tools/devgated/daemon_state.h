// The configuration that the daemon is running with. Safe from any number of threads.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "proxy/broker/reload.h"
#include "tools/devgated/config.h"

namespace devgate::daemon {

class DaemonState {
 public:
  static Result<std::unique_ptr<DaemonState>> start(DaemonOptions options);

  // Any number of threads may use this at once.
  const DaemonConfig& config() const { return config_; }

  // Keep the result for one request only, since a reload replaces the broker.
  std::shared_ptr<const broker::Broker> broker() const;
  std::string policy_digest() const;

  // Set this before the first request. It is called for each new sandbox before the client is told.
  void on_created(std::function<void(const broker::SandboxState&)> callback) {
    created_ = std::move(callback);
  }
  // Set this before the first request too. It is called after a reload has replaced the broker.
  void on_reloaded(std::function<void()> callback) { reloaded_ = std::move(callback); }

  Result<broker::SandboxState> create(const broker::SandboxRequest& request,
                                      const os::Cancelled& cancelled) const;
  // On an error, nothing has changed.
  Result<broker::ReloadResult> reload(bool dry_run);

 private:
  DaemonState(DaemonOptions options, DaemonConfig config)
      : options_(std::move(options)), config_(std::move(config)) {}

  Result<broker::ReloadResult> take_new_config(bool dry_run);

  DaemonOptions options_;
  DaemonConfig config_;
  std::function<void(const broker::SandboxState&)> created_;
  std::function<void()> reloaded_;
  std::mutex reloading_;
  mutable std::mutex mutex_;
  std::shared_ptr<const broker::Broker> broker_;
  std::string policy_digest_;
};

}  // namespace devgate::daemon
