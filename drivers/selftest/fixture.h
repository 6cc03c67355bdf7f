// A connection to one lease's worker, and the files that the cases share.
#pragma once

#include <map>
#include <string>

#include "devgate/client.h"
#include "drivers/api/device.h"
#include "drivers/selftest/outcome.h"
#include "policy/base/cast.h"
#include "policy/rules/policy.h"

namespace devgate::selftest {

// Why a call failed: its rule, if it has one, and its errno.
std::string cause_of(const client::Status& status);

// A call that the operator's policy forbids is skipped, since that is no fault of the device.
Outcome<> check(const client::Status& status, const std::string& what);

template <class T>
Outcome<T> check(client::Result<T> result, const std::string& what) {
  TRY(check(result.status(), what));
  return *std::move(result);
}

class Fixture {
 public:
  Fixture(client::Platform platform, const drivers::Device& device, const policy::Policy& policy)
      : platform_(std::move(platform)), device_(&device), policy_(&policy) {}

  const client::Platform& platform() const { return platform_; }
  const drivers::Device& device() const { return *device_; }
  const policy::Policy& policy() const { return *policy_; }

  // A file is named by its kind of descriptor, as the profile spells it.
  std::string node(const std::string& kind) const;
  Outcome<> open(const std::string& kind);
  void keep(const std::string& kind, client::Device file) { files_[kind] = std::move(file); }
  void close(const std::string& kind) { files_.erase(kind); }
  // Calls on a file that is not open fail.
  const client::Device& file(const std::string& kind) { return files_[kind]; }

  // Gives the argument as the driver left it.
  template <class T>
  Outcome<T> call(const std::string& kind, uint32_t request, T argument) {
    TRY(check(file(kind).ioctl(request, bytes_of(argument)), name_of(kind, request)));
    return argument;
  }
  Outcome<int64_t> call_with_value(const std::string& kind, uint32_t request, uint64_t value = 0);

  // Whether these are the IDs that sysfs has.
  CaseResult compare_ids(uint16_t vendor, uint16_t device) const;

 private:
  std::string name_of(const std::string& kind, uint32_t request) const;

  client::Platform platform_;
  const drivers::Device* device_;
  const policy::Policy* policy_;
  std::map<std::string, client::Device> files_;
};

}  // namespace devgate::selftest
