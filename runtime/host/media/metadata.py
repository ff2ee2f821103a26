"""Drops what does not bear on an image's pixels. Pillow refuses a file for faults there that TensorFlow skips."""

from __future__ import annotations

import re
import zlib

from graphkiln.runtime.host.media.png_gray import is_srgb_profile

_PNG_SIGNATURE_BYTES = 8
_PNG_SIZES = {b"gAMA": (4,), b"sRGB": (1,), b"sBIT": range(1, 5), b"tRNS": range(1, 257)}
"""The optional chunks that can change a pixel, and the lengths that each may have."""
_JPEG_SEGMENT = re.compile(rb"[^\xff]*+\xff++([\xc0-\xcf\xdb-\xfe])(..)", re.DOTALL)
"""Any stray bytes, then the marker and the length of a segment that comes before the scan."""
_JPEG_COLOR_HINTS = {0xE0: (b"JFIF\0", 14), 0xEE: (b"Adobe", 12)}
"""The segments from which libjpeg tells the colour space: how each starts, and its least length."""
_JPEG_METADATA = frozenset({*range(0xE0, 0xF0), 0xFE})


def bare_png(contents: bytes) -> bytes:
    view, at, has_pixels = memoryview(contents), _PNG_SIGNATURE_BYTES, False
    parts = [view[:at]]
    while (end := at + 12 + int.from_bytes(view[at : at + 4])) <= len(contents):
        kind = contents[at + 4 : at + 8]
        has_pixels = has_pixels or kind == b"IDAT"
        if not kind[:1].islower() or (not has_pixels and _changes_pixels(contents[at + 4 : end])):
            parts.append(view[at:end])
        at = end
    return b"".join([*parts, view[at:]])


def _changes_pixels(chunk: bytes) -> bool:
    kind, data, crc = chunk[:4], chunk[4:-4], int.from_bytes(chunk[-4:])
    is_valid = is_srgb_profile(data) if kind == b"iCCP" else len(data) in _PNG_SIZES.get(kind, ())
    return is_valid and zlib.crc32(chunk[:-4]) == crc


def bare_jpeg(contents: bytes) -> bytes:
    view, at = memoryview(contents), 2
    parts = [view[:at]]
    while found := _JPEG_SEGMENT.match(contents, at):
        marker, size = found[1][0], max(int.from_bytes(found[2]) - 2, 0)
        at = found.end() + size
        start, least = _JPEG_COLOR_HINTS.get(marker, (b"", 1 << 16))
        if marker not in _JPEG_METADATA or (size >= least and contents.startswith(start, found.end())):
            parts.append(view[found.start(1) - 1 : at])
    return b"".join([*parts, view[at:]])
