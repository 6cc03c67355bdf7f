#include "proxy/worker/executor/exported_memory.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "proxy/os/files.h"
#include "proxy/os/mapping.h"
#include "tests/unit/support/catch.h"

namespace devgate::test {
namespace {

// An unconnected TCP socket can be mapped and polled, and takes no seal, just like a dma-buf.
TEST_CASE("Lent memory retires when its last mapping has gone", "[executor]") {
  const bool is_memfd = GENERATE(true, false);
  const auto lent = executor::export_memory(
      is_memfd ? os::make_memfd("lent", kPageSize).value()
               : os::UniqueFd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)));
  std::vector<os::Mapping> mappings;
  mappings.reserve(2);
  for (int count = 0; count < 2; ++count)
    mappings.push_back(os::Mapping::shared(lent->descriptor(), 0, kPageSize, kRead).value());
  for (; !mappings.empty(); mappings.pop_back()) CHECK_FALSE(lent->retire());
  CHECK(lent->retire());
}

TEST_CASE("Lent memory of which nothing can be known never retires", "[executor]") {
  CHECK_FALSE(executor::export_memory(os::open_file("/proc/self/exe", O_RDONLY).value())->retire());
}

}  // namespace
}  // namespace devgate::test
