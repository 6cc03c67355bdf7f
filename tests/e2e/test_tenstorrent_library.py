"""libdevgate on the Tenstorrent models, and its tile helpers. See tests/programs/library."""

import errno
import itertools
import random
import subprocess

import pytest
from support import BUILD, TIMEOUT

both_chips = pytest.mark.parametrize("chip", ["wormhole", "blackhole"])

JOURNAL = """
version = 1

[{chip}.window.journal]
reason = "The test reads what the model saw."
region = "bar0"
mode = "checked"
access = "read"
ranges = [[0x1FDF0000, 0x1000]]
"""

LOWER_LIMIT = """
[{chip}.guard.length]
reason = "Short packets only."
check = "length"
max_length = 2048
"""


def run(devgate, chip, scenario, transport="ring", policy="", options=()):
    program = devgate.stage / "tests/programs/library/tenstorrent"
    said = devgate.output(
        *("env", f"TRANSPORT={transport}", program, scenario),
        devices=[f"sim:{chip}"],
        policy=(JOURNAL + policy).format(chip=chip),
        options=options,
    )
    assert said == f"ok {scenario}\n"


@both_chips
@pytest.mark.parametrize("transport", ["ring", "grpc"])
@pytest.mark.parametrize("scenario", ["transfers", "copies", "refusals"])
def test_on_either_transport(devgate, chip, transport, scenario):
    run(devgate, chip, scenario, transport)


@both_chips
@pytest.mark.parametrize(
    "scenario", ["aiming", "copies-through-the-host", "bad-spans", "threads", "direct-windows"]
)
def test_what_the_gate_never_has_to_refuse(devgate, chip, scenario):
    run(devgate, chip, scenario)
    assert devgate.audit("deny") == []


def test_more_cards_than_ring_slots(devgate):
    run(devgate, "blackhole", "many-cards")


@both_chips
def test_a_policy_lowers_the_longest_request(devgate, chip):
    run(devgate, chip, "lowered-limit", policy=LOWER_LIMIT)
    assert {record["rule"] for record in devgate.audit("deny")} == {"length"}


def test_a_copy_on_a_hung_chip_gives_up(devgate):
    policy = '[{chip}]\nremove = ["no-device-code", "hang"]'
    run(devgate, "blackhole", "hung-chip", policy=policy)


@pytest.mark.parametrize(("chip", "options"), [("wormhole", []), ("blackhole", ["--no-preload"])])
def test_a_child_keeps_a_direct_window_that_nobody_can_aim(devgate, chip, options):
    run(devgate, chip, "direct-window-in-a-child", options=options)


@both_chips
def test_a_direct_window_on_l1_is_refused(devgate, chip):
    run(devgate, chip, "direct-window-on-l1")
    assert [record["request"] for record in devgate.audit("deny")] == ["mmap"]


def test_a_direct_window_needs_the_sandbox(devgate, daemon):
    sandbox = daemon.admin.create("sim:blackhole", policy=JOURNAL.format(chip="blackhole"))
    # An empty /dev, so that no card of the host's is opened.
    hidden = ["bwrap", "--bind", "/", "/", "--dev", "/dev"]
    program = [devgate.stage / "tests/programs/library/tenstorrent", "outside-the-sandbox"]
    environment = {**devgate.environment, "DEVGATE_GATE_SOCKET": sandbox.gate_socket}
    subprocess.run([*hidden, *program], env=environment, check=True, timeout=TIMEOUT)


def test_from_plain_c(devgate):
    program = devgate.stage / "tests/programs/library/tenstorrent_c"
    assert devgate.output(program, devices=["sim:blackhole", "sim:tpu-v4"]) == "hello\n"


FLOAT32, FLOAT16_B, UINT8, BFP8_B = 0, 5, 30, 6
WIDTHS = {FLOAT32: 4, FLOAT16_B: 2, UINT8: 1}
# The formats' codes, and their bytes in a tile, a face, a chunk and the exponents.
SIZES = {
    (0, 8, 24): [4096, 1024, 64, 0],
    (1, 5, 9, 13): [2048, 512, 32, 0],
    (10, 14, 26, 30): [1024, 256, 16, 0],
    (2, 6): [1088, 256, 16, 64],
    (3, 7): [576, 128, 8, 64],
    (11, 15): [320, 64, 4, 64],
}
BAD_ARGUMENT = (errno.EINVAL, "client.bad-argument")
OVERFLOW = (errno.EOVERFLOW, "client.bad-argument")


@pytest.fixture(scope="module")
def ask():
    """Calls a tile helper. It gives a list of numbers, or else the errno and the rule."""
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(
        [BUILD / "tests/programs/library/tenstorrent_tiles"], text=True, **pipes
    ) as tiles:

        def answer(*words):
            print(*words, file=tiles.stdin, flush=True)
            code, rule, *numbers = tiles.stdout.readline().split()
            return (int(code), rule) if int(code) else [int(number) for number in numbers]

        yield answer
    assert tiles.returncode == 0


def blocks(matrix, side):
    """Cuts a list of rows into squares, in reading order."""
    return [
        [row[left : left + side] for row in matrix[top : top + side]]
        for top in range(0, len(matrix), side)
        for left in range(0, len(matrix[0]), side)
    ]


def tilized(matrix):
    """The values in the order of the tiles. It only cuts, and computes no offset."""
    faces = [face for tile in blocks(matrix, 32) for face in blocks(tile, 16)]
    return [value for face in faces for row in face for value in row]


def positions(rows, columns):
    return tilized([[(row, column) for column in range(columns)] for row in range(rows)])


def test_the_sizes_of_every_format(ask):
    known = {code: sizes for codes, sizes in SIZES.items() for code in codes}
    for code in range(-1, 33):
        assert ask("format_sizes", code) == known.get(code, BAD_ARGUMENT)
    assert ask("tiled_size", BFP8_B, 33, 96) == [6 * 1088]


def test_known_chunk_offsets(ask):
    assert ask("chunk_offset", FLOAT16_B, 0, 17, 1) == [1568]
    assert ask("chunk_offset", FLOAT32, 0, 17, 1) == [3136]


@pytest.mark.parametrize(("code", "width"), WIDTHS.items())
def test_chunk_offsets_agree_with_cutting(ask, code, width):
    order = positions(32, 64)
    for tile, row, half in itertools.product(range(2), range(32), range(2)):
        index = order.index((row, 32 * tile + 16 * half))
        assert ask("chunk_offset", code, tile, row, half) == [index * width]


def test_the_runs_of_every_range_of_rows(ask):
    order = positions(32, 32)
    for first, end in itertools.combinations(range(33), 2):
        wanted, offset = [], 0
        for inside, values in itertools.groupby(first <= row < end for row, _ in order):
            size = 2 * len(list(values))
            wanted += [offset, size] if inside else []
            offset += size
        assert ask("row_runs", FLOAT16_B, first, end - first) == wanted
    assert ask("row_runs", FLOAT32, 17, 1) == [2112, 64, 3136, 64]


@pytest.mark.parametrize(("code", "width"), WIDTHS.items())
@pytest.mark.parametrize(("rows", "columns"), [(32, 32), (64, 96), (33, 49), (1, 1)])
def test_tilizing_agrees_with_cutting(ask, code, width, rows, columns):
    noise = random.Random(rows)
    matrix = [[noise.randbytes(width) for _ in range(columns)] for _ in range(rows)]
    zero = bytes(width)
    padded = [row + [zero] * (-columns % 32) for row in matrix]
    padded += [[zero] * len(padded[0])] * (-rows % 32)
    flat, tiles = list(b"".join(itertools.chain(*matrix))), list(b"".join(tilized(padded)))

    assert ask("tiled_size", code, rows, columns) == [len(tiles)]
    assert ask("tilize", code, rows, columns, len(tiles), *flat) == tiles
    assert ask("untilize", code, rows, columns, len(flat), *tiles) == flat


@pytest.mark.parametrize("code", [2, 3, 6, 7, 11, 15])
def test_block_floats_have_no_offsets(ask, code):
    refusal = (errno.EINVAL, "client.block-float")
    assert ask("chunk_offset", code, 0, 0, 0) == refusal
    assert ask("row_runs", code, 0, 1) == refusal
    assert ask("tilize", code, 1, 1, 1088, 7) == refusal
    assert ask("untilize", code, 1, 1, 1, *[7] * 1088) == refusal


def test_the_limits_of_the_tile_helpers(ask):
    for row, half in [(32, 0), (0, 2)]:
        assert ask("chunk_offset", UINT8, 0, row, half) == BAD_ARGUMENT
    for first, count in [(0, 0), (32, 1), (31, 2), (1, 2**32 - 1)]:
        assert ask("row_runs", UINT8, first, count) == BAD_ARGUMENT
    assert ask("tiled_size", UINT8, 0, 32) == BAD_ARGUMENT
    assert ask("tilize", UINT8, 1, 2, 1024, 7) == BAD_ARGUMENT
    assert ask("tilize", UINT8, 1, 1, 1023, 7) == BAD_ARGUMENT
    assert ask("untilize", UINT8, 1, 1, 1, 7) == BAD_ARGUMENT

    assert ask("chunk_offset", UINT8, 2**54 - 1, 31, 1) == [2**64 - 16]
    assert ask("chunk_offset", UINT8, 2**54, 0, 0) == OVERFLOW
    for rows, columns in [(2**64 - 1, 1), (2**37, 2**37), (2**32, 2**32)]:
        assert ask("tiled_size", UINT8, rows, columns) == OVERFLOW
    assert ask("tilize", UINT8, 2**59 + 1, 32, 1024, *[7] * 32) == OVERFLOW
