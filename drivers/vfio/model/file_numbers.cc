#include "drivers/vfio/model/file_numbers.h"

#include <cerrno>
#include <map>
#include <mutex>
#include <utility>

namespace devgate::drivers::vfio {
namespace {

constexpr int kFirstNumber = 0x7000'0000;

struct Table {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Container>> files;
};

Table& table() {
  static Table the_table;
  return the_table;
}

int add_at_lowest_free(std::shared_ptr<Container> container) {
  const std::scoped_lock lock(table().mutex);
  int number = kFirstNumber;
  for (const auto& file : table().files) {
    if (file.first != number) break;
    ++number;
  }
  table().files.emplace(number, std::move(container));
  return number;
}

}  // namespace

FileNumber::FileNumber(std::shared_ptr<Container> container)
    : number_(add_at_lowest_free(std::move(container))) {}

FileNumber::~FileNumber() {
  const std::scoped_lock lock(table().mutex);
  table().files.erase(number_);
}

SysResult<std::shared_ptr<Container>> container_numbered(int number) {
  const std::scoped_lock lock(table().mutex);
  const auto found = table().files.find(number);
  if (found == table().files.end()) return fail(EBADF);
  if (!found->second) return fail(EBADFD);
  return found->second;
}

}  // namespace devgate::drivers::vfio
