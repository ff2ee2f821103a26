"""Machine code that needs no linker."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

SELF = ""
"""In `Image.addresses`, the name of the image's own first byte."""


class Image(NamedTuple):
    """It runs at any address that is on a page boundary, once its `addresses` are filled in."""

    code: bytes
    """With the constants. None of it is written after loading."""
    variables: bytes
    """They follow at `variables_at`, and then zeros up to `size`."""
    variables_at: int
    size: int
    addresses: tuple[tuple[int, str], ...]
    """The offset of each 64-bit word to which the address of a C symbol, or of `SELF`, is added."""
    exports: tuple[tuple[str, int], ...]


Code: TypeAlias = Image | bytes
"""Bytes are an object that is not ELF, as on macOS, which LLVM must link."""
