// Renders compiled policies as text, JSON or HTML.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "policy/base/text.h"
#include "policy/rules/policy.h"

namespace devgate::review {

struct Section {
  std::string title;
  std::vector<Row> rows;  // the first holds the headings
};

struct PolicyReport {
  const policy::Policy* policy = nullptr;
  std::string headline;
  std::vector<Section> sections;
};

class PolicyReporter {
 public:
  enum class Audience : uint8_t {
    kOperator,
    kTenant,  // omits the lease settings, which can name other tenants' devices
  };

  // Says what a hand-over does with a tenant's data, which only the device's family knows.
  using DescribeMemory = std::string (*)(const policy::Policy&);

  // The policies must outlive the reporter. One that is given several times stands for that many
  // devices, and is reported once.
  PolicyReporter(std::span<const policy::Policy* const> policies, std::string digest,
                 Audience audience, DescribeMemory describe_memory = nullptr);

  std::string text() const;
  std::string json() const;
  std::string html() const;  // one self-contained page

 private:
  PolicyReport build_report(const policy::Policy& policy) const;

  std::vector<const policy::Policy*> policies_;
  std::map<const policy::Policy*, size_t> devices_;
  std::string digest_;
  Audience audience_;
  DescribeMemory describe_memory_;
};

}  // namespace devgate::review
