"""Keeps a context on the GPU until standard input ends."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
if error := cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
    sys.exit(f"CUDA error {error}")
print(0, flush=True)
sys.stdin.read()
