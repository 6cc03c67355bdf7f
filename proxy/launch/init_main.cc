// devgate-init CHANNEL FILTER ENVIRONMENT COMMAND...: started by `devgate run`, never by hand.
#include <cstdlib>

#include "policy/base/number.h"
#include "proxy/launch/init.h"
#include "proxy/os/print_error.h"

namespace launch = devgate::launch;
namespace os = devgate::os;

namespace {

int descriptor_from(std::string_view text) { return devgate::whole_number<int>(text).value_or(-1); }

}  // namespace

int main(int count, char** words) {
  const std::vector<std::string> all(words, std::next(words, count));
  if (all.size() < 5) return launch::kOwnFailure;
  const auto code =
      launch::run_init({descriptor_from(all[1]), descriptor_from(all[2]), descriptor_from(all[3])},
                       {std::next(all.begin(), 4), all.end()});
  if (!code) os::print_error("devgate: " + code.error().message);
  std::_Exit(code.value_or(launch::kOwnFailure));
}
