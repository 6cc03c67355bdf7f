// Cases for each kind of memory that the GPU can reach.
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

namespace {

void scramble_in_place(Word* host) {
  Word* mapped;
  CHECK(cudaHostGetDevicePointer(&mapped, host, 0));
  scramble(mapped);
  CHECK(cudaDeviceSynchronize());
}

void pinned() {
  Word* device = upload_test_data();
  for (const unsigned flags : {cudaHostAllocDefault, cudaHostAllocPortable | cudaHostAllocMapped}) {
    Word* host;
    CHECK(cudaHostAlloc(&host, kBytes, flags));
    fill(host);
    CHECK(cudaMemcpyAsync(device, host, kBytes, cudaMemcpyHostToDevice));
    scramble(device);
    CHECK(cudaMemcpyAsync(host, device, kBytes, cudaMemcpyDeviceToHost));
    CHECK(cudaDeviceSynchronize());
    expect("copied", host, 1);
    scramble_in_place(host);
    expect("in place", host, 2);
    CHECK(cudaFreeHost(host));
  }
}

int temporary_file() {
  std::FILE* file = std::tmpfile();
  CHECK(file != nullptr);
  return fileno(file);
}

void pinned_read() {
  std::vector<Word> data(kWords);
  fill(data.data());
  const int file = temporary_file();
  CHECK(pwrite(file, data.data(), kBytes, 0) == ssize_t{kBytes});
  Word* host;
  CHECK(cudaMallocHost(&host, kBytes));
  CHECK(read(file, host, kBytes) == ssize_t{kBytes});
  scramble_in_place(host);
  expect("read from a file", host, 1);
  CHECK(cudaFreeHost(host));
}

void registered() {
  std::vector<Word> heap(kWords);
  fill(heap.data());
  for (int round = 1; round <= 2; ++round) {
    CHECK(cudaHostRegister(heap.data(), kBytes, cudaHostRegisterMapped));
    scramble_in_place(heap.data());
    expect("registered", heap.data(), round);
    CHECK(cudaHostUnregister(heap.data()));
    expect("unregistered", heap.data(), round);
  }
}

void registered_fork() {
  std::vector<Word> heap(kWords);
  fill(heap.data());
  const std::vector<Word> before = heap;
  CHECK(cudaHostRegister(heap.data(), kBytes, cudaHostRegisterMapped));
  int written[2];
  CHECK(pipe(written) == 0);
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    close(written[1]);
    char nothing;
    _exit(read(written[0], &nothing, 1) == 0 && heap == before ? 0 : 1);
  }
  fill(heap.data(), 5);
  scramble_in_place(heap.data());
  expect("the GPU saw the parent's write", heap.data(), 6);
  close(written[1]);
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  std::printf("the child's status after comparing its copy: %#x\n", status);
  CHECK(status == 0);
  CHECK(cudaHostUnregister(heap.data()));
}

Word* managed_test_data() {
  // Asking for more managed memory than is free can hang a GPU.
  std::size_t free, total;
  CHECK(cudaMemGetInfo(&free, &total));
  CHECK(free > 16 * kBytes);
  Word* words;
  CHECK(cudaMallocManaged(&words, kBytes));
  fill(words);
  return words;
}

void managed() {
  const cudaMemLocation gpu{cudaMemLocationTypeDevice, 0};
  const cudaMemLocation cpu{cudaMemLocationTypeHost, 0};
  Word* words = managed_test_data();
  int scrambles = 0;
  const auto use = [&](const char* label) {
    scramble(words);
    CHECK(cudaDeviceSynchronize());
    expect(label, words, ++scrambles);
  };
  use("faulted");
  CHECK(cudaMemPrefetchAsync(words, kBytes, gpu, 0));
  use("prefetched to the GPU");
  CHECK(cudaMemPrefetchAsync(words, kBytes, gpu, 0));
  CHECK(cudaMemPrefetchAsync(words, kBytes, cpu, 0));
  use("prefetched and back");

  const struct {
    const char* label;
    cudaMemoryAdvise set, unset;
  } advice[] = {
      {"read mostly", cudaMemAdviseSetReadMostly, cudaMemAdviseUnsetReadMostly},
      {"accessed by", cudaMemAdviseSetAccessedBy, cudaMemAdviseUnsetAccessedBy},
      {"preferred", cudaMemAdviseSetPreferredLocation, cudaMemAdviseUnsetPreferredLocation}};
  for (const auto& each : advice) {
    CHECK(cudaMemAdvise(words, kBytes, each.set, gpu));
    use(each.label);
    CHECK(cudaMemAdvise(words, kBytes, each.unset, gpu));
  }
  CHECK(cudaFree(words));
}

void managed_write() {
  Word* words = managed_test_data();
  scramble(words);
  CHECK(cudaDeviceSynchronize());
  // The pages are now on the GPU, so the system call must fault them back.
  const int file = temporary_file();
  CHECK(write(file, words, kBytes) == ssize_t{kBytes});
  std::vector<Word> copy(kWords);
  CHECK(pread(file, copy.data(), kBytes, 0) == ssize_t{kBytes});
  expect("written to a file", copy.data(), 1);
  CHECK(cudaFree(words));
}

void pools() {
  Word* kept = upload_test_data();
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  cudaMemPool_t standard, own;
  CHECK(cudaDeviceGetDefaultMemPool(&standard, 0));
  CHECK(cudaMemPoolCreate(&own, &properties));
  for (const cudaMemPool_t pool : {standard, own, standard, own}) {
    Word* words;
    CHECK(cudaMallocFromPoolAsync(&words, kBytes, pool, nullptr));
    CHECK(cudaMemcpyAsync(words, kept, kBytes, cudaMemcpyDeviceToDevice));
    scramble(words);
    CHECK(cudaMemcpyAsync(kept, words, kBytes, cudaMemcpyDeviceToDevice));
    CHECK(cudaFreeAsync(words, nullptr));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemPoolTrimTo(pool, 0));
  }
  CHECK(cudaMemPoolDestroy(own));
  expect("through two pools", download(kept).data(), 4);
}

const CudaCase kCases[] = {{"pinned", pinned},
                           {"pinned-read", pinned_read},
                           {"registered", registered},
                           {"registered-fork", registered_fork},
                           {"managed", managed},
                           {"managed-write", managed_write},
                           {"pools", pools}};

}  // namespace
