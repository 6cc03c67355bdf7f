// Prints, as JSON, what libcuda says of each device. With an argument, it also tries a context.
#include <stdio.h>
#include <stdlib.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int* count);
int cuDeviceGet(int* device, int ordinal);
int cuDeviceGetName(char* name, int length, int device);
int cuDeviceGetUuid_v2(unsigned char* uuid, int device);
int cuDeviceGetPCIBusId(char* address, int length, int device);
int cuDeviceTotalMem_v2(size_t* bytes, int device);
int cuDeviceGetAttribute(int* value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void** context, int device);

enum { CUDA_ERROR_INVALID_VALUE = 1 };

static void check(int result, const char* call) {
  if (result == 0) return;
  fprintf(stderr, "%s gave %d\n", call, result);
  exit(1);
}
#define CHECK(call) check(call, #call)

static void describe(int device) {
  char name[256];
  char address[32];
  unsigned char uuid[16];
  size_t bytes = 0;
  CHECK(cuDeviceGetName(name, sizeof(name), device));
  CHECK(cuDeviceGetPCIBusId(address, sizeof(address), device));
  CHECK(cuDeviceGetUuid_v2(uuid, device));
  CHECK(cuDeviceTotalMem_v2(&bytes, device));
  printf("\"name\": \"%s\", \"address\": \"%s\", \"bytes\": %zu, \"uuid\": \"", name, address,
         bytes);
  for (size_t i = 0; i < sizeof(uuid); ++i) printf("%02x", uuid[i]);
  printf("\", \"attributes\": [null");
  for (int attribute = 1;; ++attribute) {
    int value = 0;
    const int result = cuDeviceGetAttribute(&value, attribute, device);
    if (result == CUDA_ERROR_INVALID_VALUE) break;  // past the last
    check(result, "cuDeviceGetAttribute");
    printf(", %d", value);
  }
  printf("]");
}

int main(int argc, char** argv) {
  (void)argv;
  int count = 0;
  CHECK(cuInit(0));
  CHECK(cuDeviceGetCount(&count));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    void* context = NULL;
    CHECK(cuDeviceGet(&device, ordinal));
    printf("{");
    describe(device);
    if (argc > 1) printf(", \"context\": %d", cuDevicePrimaryCtxRetain(&context, device));
    printf("}\n");
  }
  return 0;
}
