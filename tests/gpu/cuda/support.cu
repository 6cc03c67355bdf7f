#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "support.h"

namespace {

__host__ __device__ Word scrambled(Word word) { return word * 1664525u + 1013904223u; }

__global__ void scramble_kernel(Word* words) {
  Word& word = words[blockIdx.x * blockDim.x + threadIdx.x];
  word = scrambled(word);
}

__device__ std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin_kernel(std::uint64_t microseconds) {
  for (const std::uint64_t start = nanoseconds(); nanoseconds() - start < microseconds * 1000;) {
  }
}

}  // namespace

void give_up(const char* what, const char* file, int line, const char* cause) {
  std::fprintf(stderr, "%s:%d: %s: %s\n", basename(file), line, what, cause);
  std::exit(1);
}

void* driver_function(const char* name) {
  static void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) give_up(name, __FILE__, __LINE__, dlerror());
  return function;
}

void check(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  give_up(what, file, line, (std::string("false; last errno: ") + std::strerror(errno)).c_str());
}

void check(cudaError_t error, const char* what, const char* file, int line) {
  if (error != cudaSuccess) give_up(what, file, line, cudaGetErrorName(error));
}

void check(CUresult error, const char* what, const char* file, int line) {
  if (error == CUDA_SUCCESS) return;
  const char* name = nullptr;
  DRIVER(cuGetErrorName)(error, &name);
  give_up(what, file, line, name == nullptr ? "an unknown error" : name);
}

void fill(Word* words, int scrambles) {
  for (Word index = 0; index < kWords; ++index) {
    words[index] = index;
    for (int round = 0; round < scrambles; ++round) words[index] = scrambled(words[index]);
  }
}

void scramble(Word* words, cudaStream_t stream) {
  scramble_kernel<<<kWords / 256, 256, 0, stream>>>(words);
  CHECK(cudaGetLastError());
}

void spin(std::uint64_t microseconds, cudaStream_t stream) {
  spin_kernel<<<1, 1, 0, stream>>>(microseconds);
  CHECK(cudaGetLastError());
}

std::vector<Word> download(const Word* words) {
  std::vector<Word> copy(kWords);
  CHECK(cudaMemcpy(copy.data(), words, kBytes, cudaMemcpyDeviceToHost));
  return copy;
}

Word* upload_test_data() {
  std::vector<Word> data(kWords);
  fill(data.data());
  Word* words;
  CHECK(cudaMalloc(&words, kBytes));
  CHECK(cudaMemcpy(words, data.data(), kBytes, cudaMemcpyHostToDevice));
  // A copy from pageable memory may return before it has reached the GPU.
  CHECK(cudaDeviceSynchronize());
  return words;
}

void expect(const char* label, const Word* words, int scrambles) {
  std::vector<Word> expected(kWords);
  fill(expected.data(), scrambles);
  if (std::memcmp(words, expected.data(), kBytes) != 0) {
    give_up(label, __FILE__, __LINE__, "the data differs from the CPU's");
  }
  std::uint64_t checksum = 0;
  for (std::size_t index = 0; index < kWords; ++index) checksum = checksum * 31 + words[index];
  std::printf("%s: %016lx\n", label, checksum);
}

void report_descriptors() {
  std::string line = "open majors:";
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    struct stat status;
    // A preloaded library cannot answer for the raw call.
    if (syscall(SYS_fstat, std::stoi(entry.path().filename()), &status) != 0) continue;
    if (S_ISCHR(status.st_mode)) line += " " + std::to_string(major(status.st_rdev));
  }
  std::fprintf(stderr, "%s\n", line.c_str());
}
