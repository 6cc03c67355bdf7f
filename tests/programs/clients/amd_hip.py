"""Scenarios on HIP's unmodified runtime. The first argument names one, which prints JSON."""

import ctypes
import json
import sys
from ctypes import byref, c_int, c_size_t, c_void_p

MIB = 1 << 20
# Of hipDeviceAttribute_t and hsa_system_info_t.
DEVICE_ATTRIBUTES = {
    **{"concurrent managed access": 9, "cooperative launch": 10, "on several devices": 11},
    **{"compute units": 63, "pageable access": 65, "virtual memory": 89, "host register": 90},
}
SYSTEM_ATTRIBUTES = {"svm": 0x201, "dma-buf": 0x204, "virtual memory API": 0x205, "xnack": 0x206}
library = ctypes.CDLL("libamdhip64.so.6")
library.hipGetErrorName.restype = ctypes.c_char_p


def hip(name, *arguments):
    if status := getattr(library, name)(*arguments):
        raise RuntimeError(f"{name}: {library.hipGetErrorName(status).decode()}")


def result_of(kind, name, *arguments):
    """For a call whose first argument receives its result."""
    result = kind()
    hip(name, byref(result), *arguments)
    return result


def on_each_gpu(scenario):
    found = []
    for number in range(result_of(c_int, "hipGetDeviceCount").value):
        hip("hipSetDevice", number)
        found.append(scenario(number))
    return found


def free_vram():
    return result_of(c_size_t, "hipMemGetInfo", byref(c_size_t())).value


def memory(number):
    """Allocates, registers and frees."""
    address = ctypes.create_string_buffer(32)
    hip("hipDeviceGetPCIBusId", address, len(address), number)
    before = free_vram()
    vram = result_of(c_void_p, "hipMalloc", c_size_t(64 * MIB))
    taken = before - free_vram()
    hip("hipFree", vram)

    host = result_of(c_void_p, "hipHostMalloc", c_size_t(MIB), 0)
    ctypes.memset(host, 1, MIB)
    hip("hipHostFree", host)

    heap = ctypes.create_string_buffer(b"heap" * 5000)
    hip("hipHostRegister", heap, c_size_t(len(heap)), 0)
    on_gpu = result_of(c_void_p, "hipHostGetDevicePointer", heap, 0).value
    hip("hipHostUnregister", heap)
    return {
        "address": address.value.decode(),
        "taken": taken,
        "kept": before - free_vram(),
        "registered": bool(on_gpu) and heap.value == b"heap" * 5000,
    }


def features(number):
    """What HIP and the HSA runtime say that they can do."""
    hsa, said = ctypes.CDLL("libhsa-runtime64.so.1"), {}
    for name, attribute in DEVICE_ATTRIBUTES.items():
        said[name] = result_of(c_int, "hipDeviceGetAttribute", attribute, number).value
    for name, attribute in SYSTEM_ATTRIBUTES.items():
        value = ctypes.c_bool()
        assert hsa.hsa_system_get_info(attribute, byref(value)) == 0
        said[name] = value.value
    return {name: value for name, value in said.items() if value}


if __name__ == "__main__":
    print(json.dumps(on_each_gpu(globals()[sys.argv[1]])), flush=True)
