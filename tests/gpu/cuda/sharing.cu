// Cases in which a second process reads and changes the first one's GPU memory.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

namespace {

// Forks before either process has used CUDA, which would not survive the fork.
void in_two_processes(Word* (*share)(int socket), void (*borrow)(int socket)) {
  int sockets[2];
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
  const pid_t child = fork();
  CHECK(child >= 0);
  close(sockets[child == 0 ? 0 : 1]);
  if (child == 0) {
    borrow(sockets[1]);
    std::exit(0);
  }
  const Word* words = share(sockets[0]);
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  expect("the first process", download(words).data(), 1);
}

void use_borrowed(Word* words) {
  expect("the second process", download(words).data(), 0);
  scramble(words);
  CHECK(cudaDeviceSynchronize());
  report_descriptors();
}

Word* share_handle(int socket) {
  Word* words = upload_test_data();
  cudaIpcMemHandle_t handle;
  CHECK(cudaIpcGetMemHandle(&handle, words));
  CHECK(write(socket, &handle, sizeof(handle)) == ssize_t{sizeof(handle)});
  return words;
}

void borrow_handle(int socket) {
  cudaIpcMemHandle_t handle;
  CHECK(read(socket, &handle, sizeof(handle)) == ssize_t{sizeof(handle)});
  void* words;
  CHECK(cudaIpcOpenMemHandle(&words, handle, cudaIpcMemLazyEnablePeerAccess));
  use_borrowed(static_cast<Word*>(words));
  CHECK(cudaIpcCloseMemHandle(words));
}

struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &data, 1, control, sizeof(control), 0};
};

void send_descriptor(int socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  CHECK(sendmsg(socket, &message.header, 0) == 1);
}

int receive_descriptor(int socket) {
  DescriptorMessage message;
  CHECK(recvmsg(socket, &message.header, 0) == 1);
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  CHECK(rights != nullptr);
  int descriptor;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
  return descriptor;
}

constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

Word* map(CUmemGenericAllocationHandle allocation) {
  CUdeviceptr address;
  CHECK(DRIVER(cuMemAddressReserve)(&address, kBytes, 0, 0, 0));
  CHECK(DRIVER(cuMemMap)(address, kBytes, 0, allocation, 0));
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CHECK(DRIVER(cuMemSetAccess)(address, kBytes, &access, 1));
  return reinterpret_cast<Word*>(address);
}

Word* share_descriptor(int socket) {
  const Word* data = upload_test_data();
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kHandleType;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle allocation;
  CHECK(DRIVER(cuMemCreate)(&allocation, kBytes, &properties, 0));
  Word* words = map(allocation);
  CHECK(cudaMemcpy(words, data, kBytes, cudaMemcpyDeviceToDevice));
  CHECK(cudaDeviceSynchronize());
  int descriptor;
  CHECK(DRIVER(cuMemExportToShareableHandle)(&descriptor, allocation, kHandleType, 0));
  send_descriptor(socket, descriptor);
  close(descriptor);
  return words;
}

void borrow_descriptor(int socket) {
  CHECK(cudaSetDevice(0));
  void* descriptor = reinterpret_cast<void*>(std::intptr_t{receive_descriptor(socket)});
  CUmemGenericAllocationHandle allocation;
  CHECK(DRIVER(cuMemImportFromShareableHandle)(&allocation, descriptor, kHandleType));
  use_borrowed(map(allocation));
}

const CudaCase kCases[] = {
    {"ipc", [] { in_two_processes(share_handle, borrow_handle); }},
    {"export", [] { in_two_processes(share_descriptor, borrow_descriptor); }}};

}  // namespace
