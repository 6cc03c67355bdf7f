// The self-test's report. It names no host, tenant or sandbox, so an operator can share it.
#pragma once

#include <string>
#include <vector>

#include "drivers/api/device.h"
#include "drivers/selftest/outcome.h"

namespace devgate::selftest {

class Report {
 public:
  Report(drivers::Device device, std::string policy_digest);

  void add(std::string name, const CaseResult& finding);
  bool passed() const { return count(Verdict::kFailed) == 0; }

  std::string text() const;
  std::string json() const;

 private:
  struct Entry {
    std::string name;
    Verdict verdict = Verdict::kFailed;
    std::string remark;
  };

  size_t count(Verdict verdict) const;
  std::vector<std::string> notes() const;

  drivers::Device device_;
  std::string policy_digest_;
  std::vector<Entry> entries_;
};

}  // namespace devgate::selftest
