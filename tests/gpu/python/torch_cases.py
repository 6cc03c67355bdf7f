"""Runs the PyTorch case that the argument names. What it prints is the same on every run."""

import os
import sys

import torch
from descriptors import report_descriptors
from torch import distributed, nn


def whole_numbers(*shape):
    """Sums of these are exact, whichever order a tuned kernel adds them in."""
    return torch.randint(-8, 8, shape).float()


def train():
    torch.use_deterministic_algorithms(True)
    images = torch.randn(1024, 3, 16, 16)
    labels = images.mean((2, 3)).argmax(1)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(images, labels),
        batch_size=64,
        shuffle=True,
        num_workers=2,
        pin_memory=True,
    )
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 16 * 16, 3)
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    for _ in range(3):
        total = 0.0
        for batch, wanted in loader:
            assert batch.is_pinned()
            guesses = model(batch.cuda(non_blocking=True))
            loss = nn.functional.cross_entropy(guesses, wanted.cuda(non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        losses.append(total)
    print("losses:", losses)
    assert losses[-1] < losses[0]


def compiled():
    def function(left, right):
        return (torch.relu(left * 3 + right) - left).sum(1)

    left, right = whole_numbers(256, 512), whole_numbers(256, 512)
    result = torch.compile(function, fullgraph=True)(left.cuda(), right.cuda()).cpu()
    assert torch.equal(result, function(left, right))
    print("sum:", result.sum().item())


def nccl():
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    numbers = whole_numbers(1 << 20)
    reduced = numbers.cuda()
    distributed.all_reduce(reduced)
    gathered = torch.zeros_like(reduced)
    distributed.all_gather_into_tensor(gathered, reduced)
    assert torch.equal(gathered.cpu(), numbers)
    print("sum:", gathered.sum().item())
    report_descriptors()
    distributed.destroy_process_group()


def double_received(queue):
    queue.get().mul_(2)
    torch.cuda.synchronize()
    report_descriptors()


def shared():
    numbers = whole_numbers(1 << 20)
    tensor = numbers.cuda()
    context = torch.multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    child = context.Process(target=double_received, args=(queue,), daemon=True)
    child.start()
    queue.put(tensor)
    child.join()
    assert child.exitcode == 0
    assert torch.equal(tensor.cpu(), numbers * 2)
    print("sum:", tensor.sum().item())


def out_of_memory():
    size = 2 * torch.cuda.get_device_properties(0).total_memory
    try:
        torch.empty(size, dtype=torch.uint8, device="cuda")
    except torch.cuda.OutOfMemoryError as error:
        print(type(error).__name__)
    else:
        sys.exit("an allocation of twice the GPU's memory succeeded")
    numbers = whole_numbers(256, 256)
    product = (numbers.cuda() @ numbers.cuda()).cpu()
    assert torch.equal(product, numbers @ numbers)
    print("trace:", product.trace().item())


CASES = {
    "torch-train": train,
    "torch-compile": compiled,
    "torch-nccl": nccl,
    "torch-shared": shared,
    "torch-oom": out_of_memory,
}

if __name__ == "__main__":
    # cuBLAS gives the same bits on every run only with a fixed workspace.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(1)
    CASES[sys.argv[1]]()
    report_descriptors()
