// Formats the parts of a policy for reviews.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "policy/policy.h"

namespace devgate::review {

std::string_view name_of(Mode mode);
std::string_view name_of(Access access);
std::string name_of_errno(int error);
// Names the error that a refused caller gets: `status` if it is not 0, and otherwise `error`.
std::string name_of_error(int error, uint32_t status);
std::string name_of_error(const Profile& profile, const Ioctl& ioctl, const Rule& rule);

std::string_view reason_of(const Declared& rule);
std::string in_words(const FieldCheck& check);  // such as "size is a multiple of 0x1000"
std::string in_words(const Rate& rate);
std::string quota_in_words(std::string_view key, uint64_t amount);
std::string share_of(uint64_t part, uint64_t whole);  // such as "12%"

// These format a request in the syntax of `devgate policy explain`.
std::string spell(const Ioctl& ioctl, std::span<const std::byte> argument,
                  std::span<const FieldCheck> checks);
std::string spell(std::string_view verb, const Region& region, Extent driver_offsets);

// Returns a region's windows, sorted by offset. Each appears once, even if the region is shown at
// two offsets.
std::vector<Window> windows_of(const Policy& policy, size_t region);

// Whether a device can have this profile. Some profiles are only a base for others.
bool is_for_devices(const Profile& profile);

}  // namespace devgate::review
