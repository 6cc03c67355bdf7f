"""Prints the answers of sim:h100, as a real H100 gave them in the traces.

usage: python3 tests/nvidia/record_answers.py > drivers/nvidia/model/h100.answers

A line is `CMD SIZE STATUS [OFFSET?BYTES] [OFFSET:BYTES]...`, all in hex. It answers parameters that
hold the bytes after `?`. Its other runs replace the parameters, with zeros between them; if it has
none, the parameters stay as they are. A list of indices has a line for each entry.
"""

import json
import lzma
import re
import struct
from pathlib import Path

TRACES = Path(__file__).parent / "traces"
# The first answer to a question is kept. PyTorch asks for the device's attributes.
SOURCES = ["compat-595-kernel", "torch-train", "nvidia-smi", "nvidia-smi-q"]

# The model works these out.
COMPUTED = {0x101, 0x201, 0x202, 0x205, 0x214, 0x21B, 0x288, 0xD01, 0x2080014A, 0x2080018D}
# These need a channel.
CHANNEL_CLASSES = {0x83DE, 0x906F, 0xA06C, 0xC36F}
CHANNEL_CONTROLS = {0x80170D, 0x20801210, 0x20801218}

INDEX_LISTS = {0x20800102, 0x20800802, 0x20801201, 0x20801303, 0x20801823}
SAME_INDICES = {0x20801802: 0x20801823}
# The offset and length of the input that chooses among a control's answers.
QUESTIONS = {
    0x2080014B: (0, 3),
    0x2080122B: (16, 4),
    0x20801813: (0, 4),
    0x20801819: (0, 4),
    0x20808546: (0, 4),
    0x20809064: (8, 4),
}


def contents(buffer, when):
    return bytes.fromhex(buffer[when]).ljust(buffer["size"], b"\0")


def line(cmd, status, before, after, question=None):
    """Returns what the line answers, and its text."""
    asked = ""
    if question:
        offset, length = question
        asked = f" {offset:x}?{before[offset : offset + length].hex()}"
    runs = re.finditer(rb"[^\0](?:\0{0,2}[^\0])*", after) if status == 0 and after != before else []
    text = "".join(f" {run.start():x}:{run[0].hex()}" for run in runs)
    return (cmd, asked), f"{cmd:08x} {len(before):x} {status:x}{asked}{text}"


def lines_of(call):
    header, *buffers = call["buffers"]
    cmd, status = struct.unpack_from("<8xI16xI", contents(header, "out"))
    cmd = SAME_INDICES.get(cmd, cmd)
    if cmd in COMPUTED | CHANNEL_CONTROLS or cmd >> 16 in CHANNEL_CLASSES:
        return
    before, after = (contents(buffers[0], when) if buffers else b"" for when in ("in", "out"))
    if cmd not in INDEX_LISTS:
        yield line(cmd, status, before, after, QUESTIONS.get(cmd))
        return
    entries = contents(buffers[1], "out") if len(buffers) > 1 else after[4:]
    for index in range(int.from_bytes(before[:4], "little")):
        entry = entries[8 * index : 8 * index + 8]
        yield line(cmd, status, entry[:4] + bytes(4), entry, (0, 4))


def answers():
    found = {}
    for name in SOURCES:
        with lzma.open(TRACES / f"{name}.jsonl.xz", "rt") as trace:
            for call in map(json.loads, trace):
                for question, text in lines_of(call) if "cmd" in call else ():
                    found.setdefault(question, text)
    heading = "# Made by tests/nvidia/record_answers.py, which describes the format. Do not edit."
    return "\n".join([heading, *(text for _, text in sorted(found.items()))]) + "\n"


if __name__ == "__main__":
    print(answers(), end="")
