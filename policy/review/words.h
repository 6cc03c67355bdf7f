// Formats the parts of a policy for reviews.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "policy/rules/policy.h"

namespace devgate::review {

std::string_view name_of(policy::Mode mode);
std::string_view name_of(Access access);
std::string name_of_errno(int error);
// Names the error that a refused caller gets: `status` if it is not 0, and otherwise `error`.
std::string name_of_error(int error, uint32_t status);
std::string name_of_error(const policy::Profile& profile, const policy::Ioctl& ioctl,
                          const Rule& rule);

std::string_view reason_of(const policy::Declared& rule);
std::string in_words(const policy::FieldCheck& check);  // such as "size is a multiple of 0x1000"
std::string in_words(const policy::Rate& rate);
std::string quota_in_words(std::string_view key, policy::Limit limit);
std::string share_of(uint64_t part, uint64_t whole);  // such as "12%"

// These format a request in the syntax of `devgate policy explain`.
std::string format_request(const policy::Ioctl& ioctl, std::span<const std::byte> argument,
                           std::span<const policy::FieldCheck> checks);
std::string format_request(std::string_view verb, const policy::Region& region,
                           Extent driver_offsets);

// Returns a region's windows, sorted by offset. Each appears once, even if the region is shown at
// two offsets.
std::vector<policy::Window> windows_of(const policy::Policy& policy, size_t region);

// Whether a device can have this profile. Some profiles are only a base for others.
bool is_for_devices(const policy::Profile& profile);

}  // namespace devgate::review
