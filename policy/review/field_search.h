// Looks for an argument that some checks pass and another refuses.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "policy/rules/field_check.h"

namespace devgate::review {

struct Search {
  std::optional<std::vector<std::byte>> found;  // verified against the checks themselves
  bool gave_up = false;  // if false, finding no argument proves there is none

  bool may_exist() const { return found || gave_up; }
};

// `refusing` may be null.
Search find_argument(const policy::Ioctl& ioctl, std::span<const policy::FieldCheck> passing,
                     const policy::FieldCheck* refusing);

}  // namespace devgate::review
