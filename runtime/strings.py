"""The host calls on strings."""

from __future__ import annotations

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.executable import Handler, HostCall

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def bind_string_length(call: HostCall) -> Handler:
    # TensorFlow counts the bytes that begin a character, so text that is not valid UTF-8 has a length too.
    uncounted = _CONTINUATION_BYTES if call.attrs["unit"] == "UTF8_CHAR" else b""

    def measure(strings: Array) -> list[Array]:
        lengths = (len(item.translate(None, uncounted)) for item in strings.flat)
        return [np.fromiter(lengths, np.int32, strings.size).reshape(strings.shape)]

    return measure
