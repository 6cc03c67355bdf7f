// Renders compiled policies as text, JSON or HTML.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "policy/policy.h"
#include "policy/text.h"

namespace devgate::review {

struct Section {
  std::string title;
  std::vector<Row> rows;  // the first holds the headings
};

struct Portrait {
  const Policy* policy = nullptr;
  std::string headline;
  std::vector<Section> sections;
};

class Portraits {
 public:
  enum class For : uint8_t {
    kOperator,
    kTenant,  // omits the lease settings, which can name other tenants' devices
  };

  // Says what a hand-over does with a tenant's data, which only the device's family knows.
  using DescribeMemory = std::string (*)(const Policy&);

  // The policies must outlive the reporter.
  Portraits(std::span<const Policy* const> policies, std::string digest, For reader,
            DescribeMemory describe_memory = nullptr)
      : policies_(policies.begin(), policies.end()),
        digest_(std::move(digest)),
        reader_(reader),
        describe_memory_(describe_memory) {}

  std::string text() const;
  std::string json() const;
  std::string html() const;  // one self-contained page

 private:
  Portrait draw(const Policy& policy) const;

  std::vector<const Policy*> policies_;
  std::string digest_;
  For reader_;
  DescribeMemory describe_memory_;
};

}  // namespace devgate::review
