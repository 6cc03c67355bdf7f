// What the CUDA cases share: checks, test data and the report of a process's descriptors.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define QUOTED(text) #text

// Ends the program unless the condition is true, or the CUDA call succeeded.
#define CHECK(outcome) check(outcome, #outcome, __FILE__, __LINE__)

// A function of libcuda, found at run time so that linking needs no stub library.
#define DRIVER(name) reinterpret_cast<decltype(&name)>(driver_function(QUOTED(name)))

[[noreturn]] void give_up(const char* what, const char* file, int line, const char* cause);
void* driver_function(const char* name);
void check(bool holds, const char* what, const char* file, int line);
void check(cudaError_t error, const char* what, const char* file, int line);
void check(CUresult error, const char* what, const char* file, int line);

// Adds a case to the program's command line.
struct CudaCase {
  CudaCase(const char* name, void (*body)());
};

using Word = std::uint32_t;
constexpr std::size_t kWords = 1 << 20;
constexpr std::size_t kBytes = kWords * sizeof(Word);

// Writes the test data as it is after that many calls of scramble.
void fill(Word* words, int scrambles = 0);
void scramble(Word* words, cudaStream_t stream = nullptr);
void spin(std::uint64_t microseconds, cudaStream_t stream = nullptr);
std::vector<Word> download(const Word* words);
Word* upload_test_data();

// Compares the words with the CPU's own result, and prints their checksum.
void expect(const char* label, const Word* words, int scrambles);

// Prints the major number of each character device that this process has open.
void report_descriptors();
