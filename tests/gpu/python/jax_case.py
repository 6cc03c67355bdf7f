"""Takes a gradient with JAX. Its numbers are small and whole, so every kernel gets them exactly."""

import jax
import numpy
from descriptors import report_descriptors

numbers = jax.random.randint(jax.random.key(1), (128, 128), -4, 4).astype("float32")
gradient = jax.jit(jax.grad(lambda weights, data: ((data @ weights) * data).sum()))(
    numbers, numbers
)
assert [device.platform for device in gradient.devices()] == ["gpu"]
copy = numpy.asarray(numbers)
assert numpy.array_equal(gradient, copy.T @ copy)
print("trace:", numpy.asarray(gradient).trace())
report_descriptors()
