"""Answers each line of standard input with the milliseconds that a training step takes."""

import sys
import time

import torch
from descriptors import report_descriptors
from torch import nn

STEPS = 30

torch.manual_seed(1)
layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
model = nn.TransformerEncoder(layer, 4).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
batch = torch.randn(16, 512, 1024).pin_memory()


def step_milliseconds():
    start = time.perf_counter()
    for _ in range(STEPS):
        data = batch.cuda(non_blocking=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.mse_loss(model(data), data)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
    return (time.perf_counter() - start) * 1e3 / STEPS


# These first steps load the kernels and grow the allocator's cache to its steady size.
print(step_milliseconds(), flush=True)
for _ in sys.stdin:
    print(step_milliseconds(), flush=True)
report_descriptors()
