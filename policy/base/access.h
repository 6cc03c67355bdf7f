#pragma once

namespace devgate {

// Rights on a file, a region or a buffer.
struct Access {
  bool read = false;
  bool write = false;

  constexpr bool covers(Access wanted) const {
    return (read || !wanted.read) && (write || !wanted.write);
  }
  bool operator==(const Access&) const = default;
};

inline constexpr Access kRead{.read = true, .write = false};
inline constexpr Access kWrite{.read = false, .write = true};
inline constexpr Access kReadWrite{.read = true, .write = true};

}  // namespace devgate
