"""The checksum of TensorFlow's checkpoints and record files."""

from __future__ import annotations

from typing import TypeVar

import google_crc32c

from graphkiln.ir.attributes import Array

N = TypeVar("N", int, Array)


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return masked(crc)


def masked(crc: N) -> N:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
