"""GZIP, ZLIB and SNAPPY streams, a block at a time, so that a small input cannot take much memory unchecked."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import cramjam

from graphkiln.ir.errors import DataLossError, InvalidArgumentError

_BLOCK_BYTES = 1 << 18
_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_LARGEST_SNAPPY_BLOCK = 1 << 26
"""TensorFlow writes 256 KiB at a time, unless it is given a larger buffer."""


def checked_compression(compression: str) -> str:
    if compression not in ("", "SNAPPY", *_WINDOW_BITS):
        raise InvalidArgumentError(
            f"Unsupported compression_type '{compression}'; it must be GZIP, ZLIB, SNAPPY or empty"
        )
    return compression


def blocks_of(stream: BinaryIO, name: str, compression: str = "", *, strict: bool = True) -> Iterator[bytes]:
    """The content in pieces of bounded size."""
    raw = iter(lambda: stream.read(_BLOCK_BYTES), b"")
    return inflated(raw, name, compression, strict=strict) if compression else raw


def _from_snappy(blocks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """TensorFlow's own framing: each raw block follows its length, in four big-endian bytes."""
    pending, offset = bytearray(), 0
    try:
        for block in blocks:
            pending += block
            while len(pending) >= (end := 4 + int.from_bytes(pending[:4])):
                raw = bytes(pending[4:end])
                del pending[:end]
                if cramjam.snappy.decompress_raw_len(raw) > _LARGEST_SNAPPY_BLOCK:
                    raise cramjam.DecompressionError("a block is too long")
                if piece := bytes(cramjam.snappy.decompress_raw(raw)):
                    offset += len(piece)
                    yield piece
            if end > _LARGEST_SNAPPY_BLOCK:
                break
        if pending:
            raise cramjam.DecompressionError("a block is cut short, or too long")
    except cramjam.DecompressionError as error:
        raise DataLossError(f"{name}: the SNAPPY data is damaged after offset {offset} ({error})") from None


def inflated(blocks: Iterable[bytes], name: str, compression: str, *, strict: bool = True) -> Iterator[bytes]:
    """Unless `strict`, the data may break off, and anything may follow a ZLIB stream, as for `DecodeCompressed`."""
    if compression == "SNAPPY":
        yield from _from_snappy(blocks, name)
        return
    inflater, offset = None, 0
    problem = f"{name}: the {compression} data is"
    for block in blocks:
        while True:
            if inflater is not None and inflater.eof:  # compressed files may be concatenated, and padded
                if not strict and compression == "ZLIB":
                    return
                if not (block := block.lstrip(b"\0")):
                    break
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(_WINDOW_BITS[compression])
            try:
                piece = inflater.decompress(block, _BLOCK_BYTES)
            except zlib.error as error:
                raise DataLossError(f"{problem} damaged after offset {offset} ({error})") from None
            offset += len(piece)
            if piece:
                yield piece
            block = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if not block and not piece:
                break
    if strict and inflater is not None and not inflater.eof:
        raise DataLossError(f"{problem} truncated at offset {offset}")


def deflated(blocks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    if not compression:
        yield from blocks
        return
    if compression == "SNAPPY":
        pieces = (block[at : at + _BLOCK_BYTES] for block in blocks for at in range(0, len(block), _BLOCK_BYTES))
        yield from (len(raw).to_bytes(4) + bytes(raw) for raw in map(cramjam.snappy.compress_raw, pieces))
        return
    deflater = zlib.compressobj(wbits=_WINDOW_BITS[compression])
    yield from map(deflater.compress, blocks)
    yield deflater.flush()
