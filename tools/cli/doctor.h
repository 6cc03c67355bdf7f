// `devgate doctor`: whether this host can run devgate, and how to mend what is amiss.
#pragma once

namespace devgate {

inline constexpr int kDoctorFoundFailure = 1;
inline constexpr int kDoctorCouldNotRun = 2;

// Prints the findings, and gives the exit code.
int run_doctor(bool json);

}  // namespace devgate
