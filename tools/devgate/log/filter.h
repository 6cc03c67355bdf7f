// Which records a command line asks for.
#pragma once

#include <set>
#include <string>

#include "tools/common/command.h"
#include "tools/devgate/log/record.h"

namespace devgate::cli::audit {

// Reads a time, or an age such as 10m, and gives it in the log's format.
Result<std::string> read_time(const common::Arguments& arguments, const std::string& option);

class Filter {
 public:
  static Result<Filter> make(const common::Arguments& arguments);

  // Pass every record to this, since only a grant names a sandbox's tenant and its devices.
  bool passes(const Record& record);
  bool names_device(const Record& record) const;

 private:
  bool is_of_the_owner(const Record& record);
  bool is_of_the_device(const Record& record);

  std::string sandbox_;
  std::string container_;
  std::string tenant_;
  std::string device_;
  std::string rule_;
  std::string verdict_;
  std::string since_;
  std::string until_;
  std::set<std::string, std::less<>> owners_sandboxes_;
  std::set<std::pair<std::string, std::string>> aliases_;  // a sandbox, and its name for the device
};

}  // namespace devgate::cli::audit
