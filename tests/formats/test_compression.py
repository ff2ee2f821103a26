"""The one inflater."""

import io

import pytest

from graphkiln._formats.compression import blocks_of, deflated, inflated
from graphkiln.ir.errors import DataLossError


def in_blocks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_compressed_files_stream_in_bounded_pieces(compression):
    data = b"".join(deflated([bytes(3 << 20)], compression))
    pieces = list(inflated(in_blocks(data * 2, 999), "file", compression))
    assert (b"".join(pieces), max(map(len, pieces)) < 1 << 20) == (bytes(6 << 20), True)
    for damaged, problem in ((data[:-2], "truncated"), (data[:-1] + b"\xff", "damaged")):
        with pytest.raises(DataLossError, match=problem):
            list(inflated([damaged], "file", compression))


@pytest.mark.parametrize("size", [1, 7, 999])
def test_zeros_may_pad_a_member_but_nothing_else_may(size):
    data = b"".join(deflated([b"text"], "GZIP"))
    assert b"".join(inflated(in_blocks((data + bytes(20)) * 2, size), "file", "GZIP")) == b"texttext"
    with pytest.raises(DataLossError, match="damaged"):
        list(inflated(in_blocks(data + b"junk", size), "file", "GZIP"))


@pytest.mark.parametrize("size", [1, 999])
def test_the_op_takes_what_there_is_of_one_zlib_stream(size):
    data = b"".join(deflated([b"text"], "ZLIB"))
    for given in (data[:-2], data + b"junk", data * 2):
        assert b"".join(inflated(in_blocks(given, size), "string", "ZLIB", strict=False)) == b"text"


def test_snappy_blocks_that_are_cut_short_or_claim_too_much_are_refused():
    data = b"".join(deflated([b"text"], "SNAPPY"))
    assert list(blocks_of(io.BytesIO(data * 2), "file", "SNAPPY")) == [b"text"] * 2
    for damaged in (data[:-1], bytes(2), b"\0\0\0\5\xff\xff\xff\xff\7", b"\0\0\0\2\5\1"):
        with pytest.raises(DataLossError, match="file: the SNAPPY data is damaged after offset 4"):
            list(blocks_of(io.BytesIO(data + damaged), "file", "SNAPPY"))
