// What /proc/self/smaps says of a range.
#pragma once

#include "tests/programs/memory/range.h"
#include "tests/programs/memory/transcript.h"

namespace sequences {

// One line with each slot's rights and flags, and one that says whether the range is one area.
void DescribeAreas(const Range& range, bool counts_them, Transcript& transcript);

}  // namespace sequences
