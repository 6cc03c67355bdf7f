// What the tests of each family's guard share.
#pragma once

#include "tests/unit/support/policies.h"

namespace devgate::test {

// Lets several sandboxes have one device in turn.
class BorrowedBackend final : public drivers::Backend {
 public:
  explicit BorrowedBackend(drivers::Backend& backend) : backend_(backend) {}
  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access access) override {
    return backend_.open(node, access);
  }

 private:
  drivers::Backend& backend_;
};

// Only one family's shipped files, since compiling the others takes time.
inline policy::Sources family_sources(const std::string& family) {
  policy::Sources sources = drivers::built_in_sources();
  const auto foreign = [&](const Source& source) {
    return !source.name.starts_with("drivers/" + family + "/");
  };
  std::erase_if(sources.profiles, foreign);
  std::erase_if(sources.policies, foreign);
  return sources;
}

}  // namespace devgate::test
