"""The workloads that run natively and in a sandbox, and what each must print."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from .rig import GATED, NATIVE, Gpu

CUDA = (
    "kernels",
    "pinned",
    "pinned-read",
    "registered",
    "registered-fork",
    "managed",
    "managed-write",
    "graphs",
    "pools",
    "events",
    "export",
    "ipc",
)
TORCH = ("torch-train", "torch-compile", "torch-nccl", "torch-shared", "torch-oom")
STABLE_FIELDS = "name,uuid,pci.bus_id,driver_version,vbios_version,memory.total,compute_cap"
READING = re.compile(r"(-?[\d.]+ (%|c|w|mv|mhz|mib|kb/s|us)|p\d+|(not )?active)$")


def everything(output, side, gpu):
    return output


def stable_summary(output, side, gpu):
    """The versions, and the GPU's name, modes and error count."""
    return [
        line.partition("|")[2][4:]
        for line in output.splitlines()
        if "Driver Version" in line or gpu.address[4:].lower() in line.lower()
    ]


def stable_report(output, side, gpu):
    """The GPU's section, less its processes and the readings that move."""
    sections = output.lower().split("\ngpu 0000")
    own = "".join(section for section in sections if section.startswith(gpu.address))
    return [READING.sub("", line) for line in own.partition("\n    processes")[0].splitlines()]


def granted_gpu(output, side, gpu):
    """The native side also lists the host's other GPUs."""
    return [line for line in output.splitlines() if side == GATED or gpu.uuid in line]


def processes_are_right(output, side, gpu):
    """The native side is the control: it shows the process that holds the GPU from outside."""
    own, *rows = output.splitlines()
    if side == NATIVE:
        return len(rows) > 1
    pid, _, mebibytes = "\n".join(rows).partition(", ")
    return pid == own and mebibytes.isdigit() and int(mebibytes) > 0


@dataclass(frozen=True)
class Case:
    name: str
    # "cuda" and "python" are the suite's programs; "host" takes the words as they are.
    program: str
    words: tuple[str, ...]
    # The part of the output that must be equal on both sides. An empty or false one is a failure.
    result: Callable[[str, str, Gpu], object] = everything
    # The native case to compare with, for one that runs only in a sandbox.
    same_as: str | None = None
    # The SPEC of `--device`, in which {gpu} is the GPU.
    device: str | None = None

    @property
    def seconds(self):
        return 60 if self.program == "python" else 15

    @property
    def on_model(self):
        return (self.device or "").startswith("sim:")

    @property
    def reports_descriptors(self):
        return self.program != "host" and not self.on_model

    @property
    def has_native_side(self):
        return self.device is None


def smi(name, result, *arguments):
    return Case(name, "host", ("nvidia-smi", *arguments), result)


CASES = (
    # It needs no GPU, so its failure blames the sandbox or the archive and not the driver.
    Case("model", "python", ("model_case.py",), device="sim:tpu-v4"),
    smi("smi-list", granted_gpu, "-L"),
    smi("smi-fields", granted_gpu, f"--query-gpu={STABLE_FIELDS}", "--format=csv,noheader"),
    smi("smi-plain", stable_summary),
    smi("smi-full", stable_report, "-q"),
    *(Case(name, "cuda", (name,)) for name in CUDA),
    Case("smi-processes", "cuda", ("processes",), processes_are_right),
    *(
        Case(f"by-{way}", "cuda", ("kernels",), same_as="kernels", device=f"{{gpu.{way}}}")
        for way in ("node", "address", "uuid")
    ),
    *(Case(name, "python", ("torch_cases.py", name)) for name in TORCH),
    Case("jax", "python", ("jax_case.py",)),
    Case("cupy", "python", ("cupy_case.py",)),
)
