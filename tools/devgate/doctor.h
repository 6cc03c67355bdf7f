// `devgate doctor`: whether this host can run devgate, and how to mend what is amiss.
#pragma once

#include <string>
#include <vector>

namespace devgate::cli {

// Prints the findings, and gives the exit code.
int run_doctor(const std::vector<std::string>& drivers, bool no_daemon, bool json);

}  // namespace devgate::cli
