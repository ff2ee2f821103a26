"""The checksum of TensorFlow's checkpoints and record files."""

from __future__ import annotations

import google_crc32c


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
