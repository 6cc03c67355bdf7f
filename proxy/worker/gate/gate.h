// The only path from a frontend to a driver.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "policy/rules/catalog.h"
#include "proxy/worker/gate/admitted.h"
#include "proxy/worker/gate/audit.h"
#include "proxy/worker/gate/executors.h"
#include "proxy/worker/gate/pending_closes.h"
#include "proxy/worker/gate/request.h"

namespace devgate::gate {

class Gate {
 public:
  explicit Gate(AuditLog& audit, MakeExecutor make_executor = nullptr, std::string digest = "",
                RequestObserver* observer = nullptr)
      : audit_(audit),
        make_executor_(std::move(make_executor)),
        observer_(observer),
        revision_(&revisions_.emplace_back(std::move(digest))) {}

  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  Gate(Gate&&) = delete;
  Gate& operator=(Gate&&) = delete;
  // The audit records point at our devices' names.
  // NOLINTNEXTLINE(bugprone-exception-escape): the JSON library's throw is unreachable.
  ~Gate() { audit_.flush(); }

  // Grants a device. Call it before the first request. `policy` must outlive the gate. If the
  // profile asks for executors, they own the backends, and `backend` is null.
  Result<> grant(drivers::Device device, const policy::Policy& policy,
                 std::unique_ptr<drivers::Backend> backend);
  // Checks later requests against `catalog`, which must have the same profiles. With
  // `within_first`, the policies given to `grant` apply too. Only one thread may call this at a
  // time.
  Result<> revise(const policy::Catalog& catalog, std::string digest, bool within_first = false);

  // `tell` is called at the first denial by each rule, before the caller gets its reply. Set it
  // before the first request.
  using FirstDenial = std::function<void(const Subject&, const Refusal&, Caller&)>;
  void on_first_denial(FirstDenial tell) { first_denial_ = std::move(tell); }

  Devices devices() const { return devices_; }

  const std::string& policy_digest() const { return revision_.load()->digest(); }
  // For a descriptor that a frontend holds on a sandbox's behalf.
  Checked<Charge> take_descriptor(const GrantedDevice& device) const;
  PendingCloses& pending_closes() { return pending_closes_; }

  // Any number of threads may call this at once.
  Outcome submit(const Request& request, Caller& original_caller);

 private:
  Result<std::shared_ptr<drivers::Guard>> guard_for(const policy::Policy& policy);

  AuditLog& audit_;
  MakeExecutor make_executor_;
  RequestObserver* observer_;
  FirstDenial first_denial_;
  std::list<Revision> revisions_;  // kept, since calls and audit records point into them
  std::atomic<const Revision*> revision_;
  PendingCloses pending_closes_;
  std::map<const policy::Policy*, Meters> meters_;
  std::map<const policy::Policy*, std::shared_ptr<drivers::Guard>> common_guards_;
  std::vector<std::unique_ptr<GrantedDevice>> devices_;
  std::map<const policy::Policy*, Executors> executors_;
};

}  // namespace devgate::gate
