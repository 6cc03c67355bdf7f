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

  // Any number of threads may use this at once.
  const DaemonConfig& config() const { return config_; }

  // Keep the result for one request only, since a reload replaces the broker.
  std::shared_ptr<const Broker> broker() const;
  std::string policy_digest() const;

  // Set this before the first request. It is called for each new sandbox before the client is told.
  void on_created(std::function<void(const SandboxState&)> hear) { created_ = std::move(hear); }
  // Set this before the first request too. It is called after a reload has replaced the broker.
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
