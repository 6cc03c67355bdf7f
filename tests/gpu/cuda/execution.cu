// Cases that launch work and wait for it.
#include <unistd.h>

#include <atomic>

#include "support.h"

namespace {

__global__ void greet() { printf("printed by the GPU\n"); }

void kernels() {
  cudaDeviceProp gpu;
  CHECK(cudaGetDeviceProperties(&gpu, 0));
  std::printf("%s, %d multiprocessors, UUID ", gpu.name, gpu.multiProcessorCount);
  for (const unsigned char byte : gpu.uuid.bytes) std::printf("%02x", byte);
  std::printf("\n");

  Word* words = upload_test_data();
  for (int round = 0; round < 10; ++round) scramble(words);
  expect("ten kernels", download(words).data(), 10);
  greet<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFree(words));
}

void graphs() {
  Word* words = upload_test_data();
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int round = 0; round < 3; ++round) scramble(words, stream);
  cudaGraph_t graph;
  CHECK(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t runnable;
  CHECK(cudaGraphInstantiate(&runnable, graph));
  for (int round = 0; round < 4; ++round) CHECK(cudaGraphLaunch(runnable, stream));
  CHECK(cudaStreamSynchronize(stream));
  expect("four launches of three kernels", download(words).data(), 12);
  CHECK(cudaGraphExecDestroy(runnable));
  CHECK(cudaGraphDestroy(graph));
}

void events() {
  Word* words = upload_test_data();
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  cudaEvent_t event;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventBlockingSync));
  std::atomic<int> calls = 0;
  const auto count = [](void* counter) { ++*static_cast<std::atomic<int>*>(counter); };
  for (int round = 1; round <= 20; ++round) {
    // The long kernel makes the wait sleep, and with none the event may fire before the wait.
    if (round % 2 == 0) spin(5000, stream);
    scramble(words, stream);
    CHECK(cudaLaunchHostFunc(stream, count, &calls));
    CHECK(cudaEventRecord(event, stream));
    CHECK(cudaEventSynchronize(event));
    CHECK(calls == round);
  }
  expect("twenty waits", download(words).data(), 20);
}

void processes() {
  upload_test_data();
  std::printf("%d\n", getpid());
  CHECK(std::system("nvidia-smi --query-compute-apps=pid,used_memory "
                    "--format=csv,noheader,nounits") == 0);
}

const CudaCase kCases[] = {
    {"kernels", kernels}, {"graphs", graphs}, {"events", events}, {"processes", processes}};

}  // namespace
