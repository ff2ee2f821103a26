"""RE2's matcher, as something that a kernel can call. A call from Python costs ten times as much as most matches."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import weakref
from typing import Any

import numpy as np

from graphkiln._formats.optional import optional_library
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.arrays import quoted
from graphkiln.runtime.host.kernels.jit import Kernel
from graphkiln.runtime.host.kernels.matching import NO_MATCH, ONE_BYTE, RUN
from graphkiln.runtime.interrupts import keeping_interrupts

_VIEW = "St17basic_string_viewIcSt11char_traitsIcEE"
_METHODS = (f"_ZN3re23RE2C1E{_VIEW}", "_ZN3re23RE2D1Ev", f"_ZNK3re23RE25MatchE{_VIEW}mmNS0_6AnchorEPS4_i")
"""The public constructor, destructor and `Match`. A name spells out its parameters, and that a view is libstdc++'s."""
_ROOM_FOR_OBJECT = 4096
_Match = ctypes.PYFUNCTYPE(ctypes.c_bool, *[ctypes.c_int64] * 8)

_ESCAPED = rb"\\(?:[ -/:-@\[-`{-~sdwSDWtnrfv]|[pP](?:[A-Z]|\{\^?\w+\})|x(?:[0-9a-fA-F]{2}|\{[0-9a-fA-F]+\}))"
_CHARACTER = rb"(?:\[\^?+(?:[^\[\]\\]|(?<!-)\[:[a-z]+:\]|%s)+\]|%s|[\w !-#%%-',-/:->@`~])" % (_ESCAPED, _ESCAPED)
_CHARACTER_OR_RUN = re.compile(rb"(\()?(?:%s\|)*+%s\+?(?:\|%s)*(?(1)\))" % (_CHARACTER, _CHARACTER, _CHARACTER))
"""Alternatives of one character each, and at most one run: how text is usually cleaned and split. What such a pattern
does at an ASCII byte does not depend on what is around, so RE2 is asked once."""


@functools.cache
def _native_methods() -> tuple[Any, ...]:
    """Empty where the package is built so that it hides them."""
    library = ctypes.PyDLL(optional_library("re2._re2", "a regular expression", "google-re2").__file__)
    return tuple(library[name] for name in _METHODS) if all(hasattr(library, name) for name in _METHODS) else ()


class Regex:
    def __init__(self, pattern: bytes) -> None:
        re2 = optional_library("re2", "a regular expression", "google-re2")
        options = re2.Options()
        options.log_errors = False
        try:
            self._compiled = re2.compile(pattern, options)
        except re2.error as error:
            reason = error.args[0] if isinstance(error.args[0], str) else quoted(error.args[0])
            raise InvalidArgumentError(f"Invalid pattern: {quoted(pattern)}, error: {reason}") from None
        self.groups: int = self._compiled.groups
        self._object = ctypes.create_string_buffer(_ROOM_FOR_OBJECT)
        if methods := _native_methods():
            construct, destroy, self._match = methods
            construct(self._object, ctypes.c_size_t(len(pattern)), pattern)
            weakref.finalize(self, destroy, self._object).atexit = False
        else:
            self._match = _Match(self._match_in_python)
        self.address = np.zeros(2 + 256 // 8, np.int64)
        """What a kernel takes for the regex, for as long as this object lives."""
        self.address[:2] = ctypes.cast(self._match, ctypes.c_void_p).value or 0, ctypes.addressof(self._object)
        if _CHARACTER_OR_RUN.fullmatch(pattern):
            found = (self._compiled.match(bytes([byte, byte])) for byte in range(128))
            self.address[2:].view(np.uint8)[:128] = [(NO_MATCH, ONE_BYTE, RUN)[m.end() if m else 0] for m in found]

    def run(self, kernel: Kernel, *arguments: Any) -> int:
        with contextlib.nullcontext() if _native_methods() else keeping_interrupts():  # a callback drops them
            return kernel(self.address, *arguments)

    def _match_in_python(self, _: int, size: int, text: int, start: int, end: int, whole: int, *groups: int) -> bool:
        find = self._compiled.fullmatch if whole else self._compiled.search
        found = find(memoryview((ctypes.c_char * size).from_address(text)), start, end)
        for group in range(groups[1] if found else 0):
            first, last = found.span(group)
            (ctypes.c_int64 * 2).from_address(groups[0] + 16 * group)[:] = (
                [last - first, text + first] if first >= 0 else [0, 0]
            )
        return found is not None


compiled = functools.lru_cache(256)(Regex)
