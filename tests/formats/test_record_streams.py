"""TFRecord and text files, in blocks of any size and with any damage."""

import itertools

import numpy as np
import pytest

from graphkiln._formats.record_streams import FRAME_BYTES, framed, text_lines, tf_records
from graphkiln.ir.errors import DataLossError


def in_blocks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def read(blocks):
    """The records before the first error, and its message."""
    found = []
    try:
        for run in tf_records(blocks, "file"):
            if isinstance(run, DataLossError):
                raise run
            found += run
    except DataLossError as error:
        return found, error.message
    return found, ""


@pytest.mark.parametrize("seed", range(4))
def test_any_damage_is_reported_at_its_record(seed):
    rng = np.random.default_rng(seed)
    records = [rng.bytes(size) for size in [0, *rng.integers(0, 30, 4)]]
    data, size = b"".join(map(framed, records)), int(rng.integers(1, 70))
    starts = [0, *itertools.accumulate(len(record) + FRAME_BYTES for record in records)]
    assert read(in_blocks(data, size)) == (records, "")
    for position in range(len(data)):
        whole = np.searchsorted(starts, position, "right") - 1
        cut = "" if position in starts else f"file: truncated record at {starts[whole]}"
        assert read(in_blocks(data[:position], size)) == (records[:whole], cut)
        found, message = read(in_blocks(data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :], size))
        assert (found, message.partition(" (")[0]) == (records[:whole], f"file: corrupted record at {starts[whole]}")


@pytest.mark.parametrize("size", [1, 3, 99])
def test_lines_do_not_depend_on_the_blocks(size):
    assert list(text_lines(in_blocks(b"a\0\r\n\n\xffbc\nlast", size))) == [b"a\0", b"", b"\xffbc", b"last"]
