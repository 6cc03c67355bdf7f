// RapidCheck with a fixed seed, so that a failure repeats.
#pragma once

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <sstream>

#include "tests/unit/support/catch.h"

namespace devgate::test {

template <class Property>
void check_property(int cases, const Property& property) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = cases;
  rc::detail::TestListenerAdapter silent;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata{}, params, silent);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  INFO(report.str());
  CHECK(result.template is<rc::detail::SuccessResult>());
}

// In [least, end), evenly from the first case on.
inline uint64_t pick(uint64_t least, uint64_t end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, end));
}

}  // namespace devgate::test
