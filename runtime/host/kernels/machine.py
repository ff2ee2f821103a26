"""What a kernel may call beside other kernels: memory, and a few functions of the C library and of CPython."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias, cast

Address: TypeAlias = Annotated[int, "address"]
"""As the type of a kernel's parameter: Python passes a contiguous array, and the kernel gets its first element's."""


class Builtin(NamedTuple):
    """A "load" or "store" of `bits` bits, or a "call" that gives that many: to `symbol`, or to its first argument."""

    action: str
    bits: int
    symbol: str = ""


def _builtin(*fields: Any) -> Callable[..., int]:
    """To a type checker it is a function; only `jit` can make code for a call of it."""
    return cast(Callable[..., int], Builtin(*fields))


load8, load32, load64 = (_builtin("load", bits) for bits in (8, 32, 64))
store8, store64 = (_builtin("store", bits) for bits in (8, 64))
copy = _builtin("call", 64, "memmove")
compare = _builtin("call", 32, "memcmp")
ask = _builtin("call", 8)  # a function that gives a bool, by its address
new_string = _builtin("call", 64, "PyBytes_FromStringAndSize")
text_of = _builtin("call", 64, "PyBytes_AsString")
_size_of = _builtin("call", 64, "PyBytes_Size")
_release = _builtin("call", 0, "Py_DecRef")
value_in = _builtin("call", 64, "PyDict_GetItem")
number_of = _builtin("call", 64, "PyLong_AsLongLong")


def word(array: Address, position: int) -> int:
    """An element of an array of int64 or of objects."""
    return load64(array + 8 * position)


def set_word(array: Address, position: int, value: int) -> None:
    store64(array + 8 * position, value)


def size_of(string: Address) -> int:
    """For an object that is not `bytes` this is 0, and Python raises TypeError when the kernel returns."""
    size = _size_of(string)
    return size if size > 0 else 0


def put(strings: Address, position: int, string: Address) -> None:
    """Hand a new reference to an array of objects. A null, after which Python raises MemoryError, is left out."""
    if string:
        _release(word(strings, position))
        set_word(strings, position, string)


def same_text(a: Address, a_size: int, b: Address, b_size: int) -> int:
    return a_size == b_size and (a_size == 0 or compare(a, b, a_size) == 0)


def character_size(at: Address, like_re2: int) -> int:
    """In UTF-8 that ends with a NUL. Of a bad sequence ICU takes what is good, and RE2 a byte or a surrogate."""
    lead = load8(at)
    size = 1 if lead < 0xC2 or lead > 0xF4 else 2 + (lead >= 0xE0) + (lead >= 0xF0)
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x8F if lead == 0xF4 else 0x9F if lead == 0xED and not like_re2 else 0xBF
    for position in range(1, size):
        if load8(at + position) < low or load8(at + position) > high:
            return 1 if like_re2 else position
        low, high = 0x80, 0xBF
    return size
