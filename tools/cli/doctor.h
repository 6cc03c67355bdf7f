// `devgate doctor`: whether this host can run devgate, and how to mend what is amiss.
#pragma once

namespace devgate {

// Prints the findings, and gives the exit code.
int run_doctor(bool json);

}  // namespace devgate
