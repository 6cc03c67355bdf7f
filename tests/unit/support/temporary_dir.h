#pragma once

#include <cstdlib>
#include <filesystem>

#include "tests/unit/support/catch.h"

namespace devgate::test {

class TemporaryDir {
 public:
  TemporaryDir() {
    std::string pattern = std::filesystem::temp_directory_path() / "devgate-test-XXXXXX";
    REQUIRE(::mkdtemp(pattern.data()) != nullptr);
    path_ = std::filesystem::canonical(pattern);
  }
  TemporaryDir(const TemporaryDir&) = delete;
  TemporaryDir(TemporaryDir&&) = delete;
  TemporaryDir& operator=(const TemporaryDir&) = delete;
  TemporaryDir& operator=(TemporaryDir&&) = delete;
  ~TemporaryDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace devgate::test
