// Requests for the rules that a family's guard reads, or that only a state of its guard reaches.
#pragma once

#include <string>
#include <string_view>

namespace devgate::test {

struct Trial {
  std::string profile;
  bool compute = false;  // under the policy of that name
  std::string overrides;
};

// Each puts the request for `rule` to a new gate over a new model. Gives the verdict, with whatever
// else the rule shapes; or nothing, if the rule has no request.
std::string try_amd_rule(std::string_view rule, const Trial& trial);
std::string try_nvidia_rule(std::string_view rule, const Trial& trial);
std::string try_tenstorrent_rule(std::string_view rule, const Trial& trial);
std::string try_upmem_rule(std::string_view rule, const Trial& trial);

}  // namespace devgate::test
