// The only path from a frontend to a driver.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "policy/catalog.h"
#include "proxy/executor/remote_executor.h"
#include "proxy/gate/admitted.h"
#include "proxy/gate/audit.h"
#include "proxy/gate/executors.h"
#include "proxy/gate/pending_closes.h"
#include "proxy/gate/request.h"

namespace devgate {

class Gate {
 public:
  explicit Gate(AuditLog& audit, StartExecutor start_executor = nullptr, std::string digest = "")
      : Gate(audit, remote_executors(std::move(start_executor)), std::move(digest), nullptr) {}
  Gate(AuditLog& audit, MakeExecutor make_executor, std::string digest, Witness* witness)
      : audit_(audit),
        make_executor_(std::move(make_executor)),
        witness_(witness),
        revision_(&revisions_.emplace_back(std::move(digest))) {}

  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  Gate(Gate&&) = delete;
  Gate& operator=(Gate&&) = delete;
  ~Gate() { audit_.flush(); }  // its records point at our devices' names

  // Grants a device. Call it before the first request. `policy` must outlive the gate. If the
  // profile asks for executors, they own the backends, and `backend` is null.
  Result<> grant(Device device, const Policy& policy, std::unique_ptr<Backend> backend);
  // Checks later requests against `catalog`, which must have the same profiles. With
  // `within_first`, the policies given to `grant` apply too. Only one thread may call this at a
  // time.
  Result<> revise(const Catalog& catalog, std::string digest, bool within_first = false);

  // `tell` is called at the first denial by each rule, before the caller gets its reply. Set it
  // before the first request.
  using FirstDenial = std::function<void(const Subject&, const Refusal&, Caller&)>;
  void on_first_denial(FirstDenial tell) { first_denial_ = std::move(tell); }

  Devices devices() const { return devices_; }

  const std::string& policy_digest() const { return revision_.load()->digest(); }
  PendingCloses& pending_closes() { return pending_closes_; }

  // Any number of threads may call this at once.
  Outcome submit(const Request& request, Caller& asker);

 private:
  Result<std::shared_ptr<Guard>> guard_for(const Policy& policy);

  AuditLog& audit_;
  MakeExecutor make_executor_;
  Witness* witness_;
  FirstDenial first_denial_;
  std::list<Revision> revisions_;  // kept, since calls and audit records point into them
  std::atomic<const Revision*> revision_;
  PendingCloses pending_closes_;
  std::map<const Policy*, Meters> meters_;
  std::map<const Policy*, std::shared_ptr<Guard>> common_guards_;
  std::vector<std::unique_ptr<GrantedDevice>> devices_;
  std::map<const Policy*, Executors> executors_;
};

}  // namespace devgate
