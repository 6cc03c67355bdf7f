// Loads and stores that survive a fault, and what they show of a range. None of this allocates,
// so the child of a raw fork may use it.
#pragma once

#include "tests/programs/memory/range.h"
#include "tests/programs/memory/transcript.h"

namespace sequences {

// A slot's first word is left to the storing sibling, whose count depends on timing.
inline constexpr size_t kCounterSize = sizeof(uint64_t);

// Call it once, before any other function here.
void CatchFaults();

// Zeros give 0.
uint16_t Digest(std::span<const char> bytes);

// Gives 0, or the signal that a store there raises. The byte keeps its value.
int TryStore(char* address);

bool IsMapped(const Range& range, size_t slot);
bool IsWritable(const Range& range, size_t slot);

// Stores into each slot that allows it, and gives how many did.
size_t Store(const Range& range, Slots slots, char value);

// One line, with a word for each slot and then VmLck. A word is "." for a hole, the signal that
// a load raises, or "r" or "w" with a digest. "L" follows if the slot is locked.
void Look(const Range& range, const char* who, Transcript& transcript);

// One line, with a digest for each slot of a copy.
void LookAtCopy(std::span<const char> copy, size_t slot_size, Transcript& transcript);

}  // namespace sequences
