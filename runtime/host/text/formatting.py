"""Tensors as `tf.strings.format` and `tf.print` show them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.host.arrays import objects
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.text.numbers import shortest_exact

_SPECIAL = re.compile(rb"[\x00-\x1f\x7f\"'\\]")
_ESCAPES = {b"\n": b"\\n", b"\r": b"\\r", b"\t": b"\\t", b'"': b'\\"', b"'": b"\\'", b"\\": b"\\\\"}


def _element(x: Array) -> bytes:
    item = x.item()
    if isinstance(item, bytes):
        return b'"%s"' % _SPECIAL.sub(lambda found: _ESCAPES.get(found[0]) or b"\\%03o" % found[0][0], item)
    if isinstance(item, float):
        return shortest_exact(item, x.dtype == np.float64)
    return b"%d" % item if isinstance(item, int) else b"?"


def _summary(x: Array, at_each_end: int, depth: int = 1) -> bytes:
    if not x.ndim:
        return _element(x)
    gap = b"\n" * (x.ndim - 1) + b" " * depth if x.ndim > 1 else b" "
    head, tail = range(min(at_each_end, len(x))), range(max(at_each_end, len(x) - at_each_end), len(x))
    text = gap.join(_summary(x[position, ...], at_each_end, depth + 1) for position in head)
    text += gap + b"..." if len(x) > 2 * at_each_end else b""
    return b"[%s]" % (text + b"".join(gap + _summary(x[position, ...], at_each_end, depth + 1) for position in tail))


@handles("formatting.fill_template", as_bytes=["pieces"])
def fill_template(*tensors: Array, pieces: Sequence[bytes], summarize: int) -> list[Array]:
    """`pieces` is the text around the tensors."""
    shown = [_summary(x, x.size if summarize < 0 else min(summarize, x.size)) for x in tensors]
    return [objects([b"".join(piece + text for piece, text in zip(pieces, [*shown, b""]))], ())]
