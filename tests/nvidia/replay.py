"""Turns a recording into steps for clients/nvidia_replay.py and a script for replay_worker.

Nothing here reads a profile or a policy, so that a mistake in one cannot hide itself.
"""

import json
import lzma
from dataclasses import dataclass, field
from pathlib import Path

TRACES = Path(__file__).parent / "traces"
SUFFIX = ".jsonl.xz"
WORKLOADS = sorted({path.name.partition(".")[0] for path in TRACES.glob(f"*{SUFFIX}")})

# The client's arguments come first, and then what it pins. No recording holds such a value.
ADDRESSES = range(0x3D5E_0000_0000, 0x3D5F_0000_0000)
ARENA_SIZE = 1 << 20
DESCRIPTORS = range(900, 1024)

CARD_INFO, PIN, FREE, SHARE = 0xC90046C8, 0xC0384627, 0xC0104629, 0xC0184635
CONTROL, ALLOC, UVM_INITIALIZE = 0xC020462A, 0xC030462B, 0x30000001
# The gate forces this flag. The fields that it zeroes are zero in every recording already.
MULTI_PROCESS_SHARING_MODE = 2
# A device that would share the whole GPU's address space is given its own client's.
DEVICE, SHARES_WITH = 0x80, (1, 4, 4)
STATUS_AT = {CONTROL: 28, ALLOC: 40}

# These tables are keyed by request, or by request and command or class.
# A field is a buffer's index, an offset and a width.
DESCRIPTOR_FIELDS = {
    0xC00446C9: (0, 0, 4),  # REGISTER_FD
    0xC01046CE: (0, 8, 4),  # ALLOC_OS_EVENT
    0xC038464E: (0, 48, 4),  # RM_MAP_MEMORY
    PIN: (0, 48, 4),
    (ALLOC, 0x79): (1, 16, 8),  # NV01_EVENT_OS_EVENT
    (CONTROL, 0x3D08): (1, 0, 4),  # GET_EXPORT_OBJECT_INFO
    (CONTROL, 0x3D0B): (1, 0, 4),  # EXPORT_OBJECTS_TO_FD
    (CONTROL, 0x3D0C): (1, 0, 4),  # IMPORT_OBJECTS_FROM_FD
    25: (0, 16, 4),  # UVM_REGISTER_GPU_VASPACE
    27: (0, 16, 4),  # UVM_REGISTER_CHANNEL
    33: (0, 9248, 4),  # UVM_MAP_EXTERNAL_ALLOCATION
    37: (0, 24, 4),  # UVM_REGISTER_GPU
    75: (0, 0, 4),  # UVM_MM_INITIALIZE
}
SHARE_TYPE_FIELDS = {SHARE: (0, 16, 2), (CONTROL, 0xD04): (1, 8, 2), (CONTROL, 0xD06): (1, 12, 2)}
FORWARDED_SHARE_TYPES = (0, 4)
CLOCK_LIMIT = CONTROL, 0x801909
PROCESS_LISTS = {(CONTROL, 0x2080018D), (CONTROL, 0x2080018E)}
# The status of each refusal that the libraries survive.
QUIET_REFUSALS = {
    (CONTROL, 0x20800407): 0x56,  # the timer's rate
    (CONTROL, 0x2080200A): 0x56,  # clock boost
    (CONTROL, 0x2080220C): 0x56,  # the watchdog
    (CONTROL, 0x20802210): 0x56,
    (CONTROL, 0x2080852F): 0x56,  # unknown firmware commands
    (CONTROL, 0x2080A0F2): 0x56,
    (CONTROL, 0x2080A63C): 0x56,
    (ALLOC, 0x0073): 0x56,  # the display
    (ALLOC, 0x90CC): 0x1B,  # the profiler
    (ALLOC, 0xC639): 0x1B,  # MIG
    (ALLOC, 0xC640): 0x1B,
}


def without_vfork_closes(calls):
    """A file that is `received` after its close was closed only in a vfork child."""
    kept, closes = [], {}
    for call in calls:
        if call["call"] == "received":
            kept = [each for each in kept if each is not closes.get(call["fd"])]
            continue
        if call["call"] == "close":
            closes[call["fd"]] = call
        elif call["call"] == "open":
            closes.pop(call["result"], None)
        kept.append(call)
    return kept


def load(workload):
    """The calls of all the workload's processes, in order of time."""
    merged = []
    for path in sorted(TRACES.glob(f"{workload}.*")):
        trace = path.name.removesuffix(SUFFIX)
        with lzma.open(path, "rt") as lines:
            calls = [json.loads(t) | {"trace": trace, "line": n} for n, t in enumerate(lines, 1)]
        merged += without_vfork_closes(calls)
    return sorted(merged, key=lambda call: call["t"])


def trimmed(data):
    return data.rstrip(b"\0").hex()


class Buffers:
    """One ioctl's buffers, before and after, as one side of the gate sees them."""

    def __init__(self, call):
        self.before, self.after = (
            [bytearray.fromhex(each[when]).ljust(each["size"], b"\0") for each in call["buffers"]]
            for when in ("in", "out")
        )

    def get(self, index, offset, width, after=False):
        data = (self.after if after else self.before)[index]
        return int.from_bytes(data[offset : offset + width], "little")

    def put(self, index, offset, width, value, after_only=False):
        for side in (self.after,) if after_only else (self.before, self.after):
            side[index][offset : offset + width] = value.to_bytes(width, "little")


@dataclass
class Ioctl:
    request: int
    case: int | None
    client: Buffers
    driver: Buffers
    slots: list = field(default_factory=list)  # each is a kind, a field and a target

    def entry_in(self, table):
        return table.get((self.request, self.case), table.get(self.request))

    def object_at(self, offset):
        return self.client.get(0, 0, 4), self.client.get(0, offset, 4)

    def is_answered_by_guard(self):
        if (self.request, self.case) == CLOCK_LIMIT:
            return True
        place = self.entry_in(SHARE_TYPE_FIELDS)
        return place and self.client.get(*place) not in FORWARDED_SHARE_TYPES

    def script_words(self):
        yield len(self.driver.before)
        for index, sides in enumerate(zip(self.driver.before, self.driver.after, strict=True)):
            yield from (f'{len(data)} "{trimmed(data)}"' for data in sides)
            own = [slot for slot in self.slots if slot[1][0] == index]
            yield len(own)
            yield from (f"{kind} {at} {width} {target}" for kind, (_, at, width), target in own)


class Replay:
    def __init__(self, workload):
        self.steps = []
        self.driver_calls = []
        self.refusals = 0
        self._nodes = []  # of each file that has been opened
        self._open = {}  # (trace, recorded descriptor) -> (file, the client's descriptor)
        self._never_made = set()
        self._next_pin = ADDRESSES.start + ARENA_SIZE
        self._card_info = None
        for call in load(workload):
            words = (call.get(key) for key in ("call", "request", "cmd", "class"))
            name = f"{call['trace']}:{call['line']} {' '.join(filter(None, words))}"
            step = {"call": call["call"], "name": name, "marker": 0xC0FFEE << 32 | len(self.steps)}
            if (details := getattr(self, f"_add_{call['call']}")(call, step)) is not None:
                self.steps.append(step | details)

    def for_client(self):
        return json.dumps({"arena": [ADDRESSES.start, ARENA_SIZE], "steps": self.steps})

    def for_driver(self):
        ranges = [f"{each.start} {each.stop}" for each in (ADDRESSES, DESCRIPTORS)]
        cards = f'{len(self._card_info)} "{trimmed(self._card_info)}"'
        return "\n".join([*ranges, cards, str(len(self.driver_calls)), *self.driver_calls, ""])

    def _file(self, call, descriptor=None):
        return self._open[call["trace"], call["fd"] if descriptor is None else descriptor]

    def _expect(self, call, step, *words):
        file, _ = self._file(call)
        assert self._nodes[file] == f"/dev/{call['node']}", step["name"]
        head = (f'"{step["name"]}"', file, self._nodes[file], step["marker"])
        self.driver_calls.append(" ".join(map(str, (*head, *words))))

    def _add_open(self, call, step):
        descriptor = min(set(DESCRIPTORS) - {taken for _, taken in self._open.values()})
        self._open[call["trace"], call["result"]] = len(self._nodes), descriptor
        self._nodes.append(call["path"])
        return {"fd": descriptor, "path": call["path"], "flags": call["flags"]}

    def _add_close(self, call, step):
        return {"fd": self._open.pop((call["trace"], call["fd"]))[1]}

    def _add_mmap(self, call, step):
        # The client's own libraries could lie at a recorded address.
        address = int(call["address"], 0) % (1 << 40)
        offset = address if call["node"] == "nvidia-uvm" else int(call["offset"], 0)
        self._expect(call, step, 0, offset, offset + call["length"], 0)
        same = {key: call[key] for key in ("length", "prot", "flags")}
        return {"fd": self._file(call)[1], "address": address, "offset": offset, **same}

    def _add_ioctl(self, call, step):
        assert call["result"] == 0, step["name"]
        case = call.get("cmd", call.get("class"))
        ioctl = Ioctl(int(call["request"], 0), case and int(case, 0), Buffers(call), Buffers(call))
        if self._names_what_was_never_made(ioctl):
            return None
        if ioctl.request == CARD_INFO:
            self._card_info = ioctl.driver.after[0]
        addresses = self._place_buffers(call, ioctl)
        self._renumber_descriptor(call, ioctl)
        if ioctl.request == UVM_INITIALIZE:
            ioctl.driver.put(0, 0, 8, ioctl.client.get(0, 0, 8) | MULTI_PROCESS_SHARING_MODE)
        if (ioctl.request, ioctl.case) == (ALLOC, DEVICE) and ioctl.client.get(*SHARES_WITH) == 0:
            ioctl.driver.put(*SHARES_WITH, ioctl.client.get(0, 0, 4))
        pin = self._place_pin(call, ioctl) if "memory" in call else None

        answers = ioctl.client.after
        if status := ioctl.entry_in(QUIET_REFUSALS):
            self._refuse(ioctl, status)
        elif (ioctl.request, ioctl.case) in PROCESS_LISTS:
            answers = answers[:1]  # the list is the sandbox's own
        elif not ioctl.is_answered_by_guard():
            self._expect(call, step, ioctl.request, 0, 0, *ioctl.script_words())
        return {
            "fd": self._file(call)[1],
            "request": ioctl.request,
            "pin": pin,
            "buffers": [
                (address, len(data), trimmed(data))
                for address, data in zip(addresses, ioctl.client.before, strict=True)
            ],
            "answers": [trimmed(data) for data in answers],
        }

    def _names_what_was_never_made(self, ioctl):
        if ioctl.request not in (CONTROL, ALLOC, FREE):
            return False
        named = ioctl.object_at(8 if ioctl.request == FREE else 4)
        missing = named in self._never_made
        if ioctl.request == FREE:
            self._never_made.discard(named)
        elif ioctl.request == ALLOC and missing:
            self._never_made.add(ioctl.object_at(8))
        return missing

    def _refuse(self, ioctl, status):
        self.refusals += 1
        place = (0, STATUS_AT[ioctl.request], 4)
        if ioctl.request == ALLOC and ioctl.driver.get(*place, after=True) == 0:
            self._never_made.add(ioctl.object_at(8))
        ioctl.client.after[:] = [data.copy() for data in ioctl.client.before]
        ioctl.client.put(*place, status, after_only=True)

    def _place_buffers(self, call, ioctl):
        addresses, free = [], ADDRESSES.start
        for index, buffer in enumerate(call["buffers"]):
            addresses.append(free)
            if index:
                place = (buffer["parent"], buffer["offset"], 8)
                ioctl.client.put(*place, free)
                ioctl.slots.append(("p", place, index))
            free += (buffer["size"] + 15) // 8 * 8
        assert free <= ADDRESSES.start + ARENA_SIZE
        return addresses

    def _renumber_descriptor(self, call, ioctl):
        place = ioctl.entry_in(DESCRIPTOR_FIELDS)
        if place and (recorded := ioctl.client.get(*place)) != 0xFFFFFFFF:
            file, descriptor = self._file(call, recorded)
            ioctl.client.put(*place, descriptor)
            ioctl.slots.append(("d", place, file))

    def _place_pin(self, call, ioctl):
        place, length = (0, 24, 8), ioctl.client.get(0, 32, 8) + 1
        address, self._next_pin = self._next_pin, self._next_pin + length
        ioctl.client.put(*place, address)
        ioctl.slots.append(("m", place, length))
        mode, _, backing = call["memory"].partition(" ")
        return {
            "address": address,
            "length": length,
            "shared": mode.endswith("s"),
            "in_shm": backing.startswith("/dev/shm/"),
        }
