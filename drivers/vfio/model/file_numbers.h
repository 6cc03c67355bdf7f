// Simulates the process's descriptor table, so that one model can name another's files.
#pragma once

#include <memory>

#include "policy/base/result.h"

namespace devgate::drivers::vfio {

class Container;

// A file's entry in that table. No number is that of a real descriptor.
class FileNumber {
 public:
  // `container` is null for the other kinds of file.
  explicit FileNumber(std::shared_ptr<Container> container = nullptr);
  FileNumber(const FileNumber&) = delete;
  FileNumber& operator=(const FileNumber&) = delete;
  ~FileNumber();

  int get() const { return number_; }

 private:
  int number_;
};

// EBADF if no file has that number; EBADFD if it is not a container.
SysResult<std::shared_ptr<Container>> container_numbered(int number);

}  // namespace devgate::drivers::vfio
