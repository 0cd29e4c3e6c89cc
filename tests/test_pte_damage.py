"""A damaged .pte or .ptd file gives a HotshoeError, or else loads and runs."""

import os
import struct

import pytest

import hotshoe
from support.processes import python
from support.pte import path

MUTATIONS = int(os.environ.get("HOTSHOE_TEST_EXAMPLES", "40")) * 4
FUZZER = """
    import sys
    sys.path.insert(0, sys.argv[1])
    from support.pte_fuzzer import fuzz
    print(fuzz(sys.argv[2], sys.argv[3], range(int(sys.argv[4]))))
"""


@pytest.mark.parametrize(
    "name",
    [
        *("cnn", "cnn.xnnpack", "cnn.external", "decoder.xnnpack", "decoder.custom", "counter"),
        "from-data-state",
        *("sizes", "branch", "static-channel.xnnpack", "int4-group.xnnpack", "quantized-operators"),
    ],
)
def test_mutated_file(name, tmp_path):
    """In a process with little memory, in which a slow case ends the run."""
    refused = int(python(FUZZER, os.path.dirname(__file__), name, tmp_path, MUTATIONS))
    assert 0.1 * MUTATIONS < refused < MUTATIONS


@pytest.mark.parametrize("name", ["cnn", "cnn.xnnpack"])
def test_every_truncation_is_refused(name):
    data = path(name).read_bytes()
    for size in (*range(64), *range(64, len(data), 997), len(data) - 1):
        with pytest.raises(hotshoe.ModelError):
            hotshoe.load(data[:size])


def test_a_newer_format_says_to_upgrade():
    data = path("cnn").read_bytes()
    with pytest.raises(hotshoe.UnsupportedError, match=r"ET13.*upgrade Hotshoe"):
        hotshoe.load(data.replace(b"ET12", b"ET13", 1))


def test_a_small_file_cannot_describe_a_huge_tree():
    """Each of 5,000 methods is the same table, with the same 5,000 values."""
    count, data = 5000, bytearray(struct.pack("<I4s", 32, b"ET12"))
    # The layouts of a program with only methods, a method with only values, and an empty value.
    data += struct.pack("<4H 5H2x 2H", *(8, 8, 0, 4), *(10, 8, 0, 0, 4), *(4, 4))
    for layout in (8, 16):
        data += struct.pack("<iII", len(data) - layout, 4, count)
        data += b"".join(struct.pack("<I", 4 * (count - i)) for i in range(count))
    data += struct.pack("<i", len(data) - 28)
    with pytest.raises(hotshoe.ModelError, match="same bytes again and again"):
        hotshoe.load(bytes(data))
