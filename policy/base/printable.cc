// This is separate from text.cc, so that a static program can link it without fmt.
#include "policy/base/text.h"

namespace devgate {

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  shown.reserve(text.size());
  for (const char letter : text) {
    if (letter >= ' ' && letter <= '~') {
      shown += letter;
    } else {
      const auto byte = static_cast<unsigned char>(letter);
      shown += {'\\', 'x', kDigits[byte / kDigits.size()], kDigits[byte % kDigits.size()]};
    }
  }
  return shown;
}

}  // namespace devgate
