"""Runs a library's kernel with CuPy, and one that it compiles on the spot."""

import cupy
import numpy
from descriptors import report_descriptors

numbers = numpy.random.default_rng(1).integers(-8, 8, (256, 256)).astype("float64")
combine = cupy.ElementwiseKernel("T left, T right", "T out", "out = left * 3 + right", "combine")
copy = cupy.asarray(numbers)
result = combine(copy @ copy, copy).get()
assert numpy.array_equal(result, numbers @ numbers * 3 + numbers)
print("sum:", result.sum())
report_descriptors()
