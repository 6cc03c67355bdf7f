// Requests on an open file that move no data: lseek, fsync and F_SETFL.
#include <algorithm>

#include "policy/base/cast.h"
#include "proxy/worker/gate/admitted.h"

namespace devgate::gate {
namespace {

SysResult<int64_t> seek(OpenFile& file, int64_t offset, int whence) {
  drivers::DriverFile& driver = *file.driver();
  // Except on a stream, reads and writes have moved only the gate's position.
  if (file.position() != 0 && file.policy().profile.find_stream(file.kind()) == nullptr)
    std::ignore = driver.seek(as_signed(file.position()), SEEK_SET);
  const int64_t position = TRY(driver.seek(offset, whence));
  file.position() = as_register(position);
  return position;
}

bool can_be_written(const OpenFile& file) {
  return std::ranges::any_of(
      file.policy().windows[file.kind()].all(), [&](const policy::Window& window) {
        return window.access.write && has_file_io(file.policy().profile.regions[window.region]);
      });
}

}  // namespace

Checked<AdmittedFileRequest> admit(const FileRequest& request, Caller& caller,
                                   const Grants& /*grants*/) {
  const OpenFile& file = *request.file;
  TRY(check_opener(file, caller));
  if (request.op == FileRequest::Op::kSetFlags &&
      (low_int(request.value) & ~file.flags() & O_ASYNC) != 0) {
    return refuse(rules::kMalformed,
                  "O_ASYNC is not supported, since SIGIO would reach the worker");
  }
  if (request.op == FileRequest::Op::kSync && !can_be_written(file))
    return refuse(rules::kNoIo, "fsync needs a window that can be written");
  return AdmittedFileRequest{rules::kGranted, request};
}

Outcome forward(const AdmittedFileRequest& admitted, Caller& /*caller*/) {
  const FileRequest& request = admitted.request;
  OpenFile& file = *request.file;
  if (request.op == FileRequest::Op::kSeek)
    return from_driver(seek(file, as_signed(request.value), low_int(request.whence)));
  TRY(from_driver(request.op == FileRequest::Op::kSync ? file.driver()->sync()
                                                       : file.set_flags(low_int(request.value))));
  return 0;
}

}  // namespace devgate::gate
