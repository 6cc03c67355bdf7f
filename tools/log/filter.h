// Which records a command line asks for.
#pragma once

#include <set>
#include <string>

#include "tools/command/command.h"
#include "tools/log/record.h"

namespace devgate::audit {

// A time, or one so long ago such as 10m, as the log spells it.
Result<std::string> read_time(const Arguments& arguments, const std::string& option);

class Filter {
 public:
  static Result<Filter> make(const Arguments& arguments);

  // It must see every record, since only a grant says whose a sandbox is, and which its device.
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

}  // namespace devgate::audit
