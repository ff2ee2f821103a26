"""The limits that keep a small, hostile file from taking all of a machine's memory or time."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
import re
import threading
from collections.abc import Iterator
from weakref import WeakValueDictionary

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InternalError, InvalidArgumentError, OpError, ResourceExhaustedError

SETTING = "GRAPHKILN_LIMITS"
GROWTH = 64
"""Beyond `allocation_bytes`, a model may take this many bytes for each of its weights' and its inputs'."""
TERMS_FOR_A_BYTE = 1024
"""One kernel may add up this many terms for each byte that it may allocate."""
WEIGHT_BYTES = "gk.weight_bytes"
"""An attribute of a function: the bytes of the constants that its source really held."""
_FOLDING_GROWTH = 16
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_SUFFIXES |= {f"{letter}i": 1 << 10 * power for power, letter in enumerate("kmgt", 1)}


@dataclasses.dataclass(frozen=True)
class Limits:
    """What `graphkiln.get_limits` returns. Past one of them comes a `ResourceExhaustedError`."""

    file_bytes: int = 4 << 30
    """Of a model's file that is read whole, once it is decompressed."""
    nodes: int = 1_000_000
    """With each function counted once for each call."""
    nesting: int = 100
    """Of brackets in IR text, and of calls, loops and branches inside each other."""
    constant_bytes: int = 256 << 20
    """Of the constants that compilation makes out of less: by decompressing, by repeating a value, or by folding."""
    allocation_bytes: int = 2 << 30
    """Of a call's working memory of known size, and of each other tensor. `GROWTH` adds to it."""


_changes: dict[str, int] = {}


def get_limits() -> Limits:
    """The limits of this process: the defaults, changed by GRAPHKILN_LIMITS and then by `set_limits`."""
    return _limits(os.environ.get(SETTING, ""), *_changes.items())


def set_limits(**changes: int) -> Limits:
    """Change some of the limits for the whole process, from the next compilation on. Returns the earlier ones."""
    before = get_limits()
    for name, value in changes.items():
        _check_name(name)
        if not isinstance(value, int) or value < 1:
            raise InvalidArgumentError(f"the limit {name} must be a positive integer, got {value!r}")
    unchanged = _limits(os.environ.get(SETTING, ""))
    for name, value in changes.items():
        _changes.pop(name, None)
        if value != getattr(unchanged, name):  # so that setting the earlier limits again undoes this whole
            _changes[name] = value
    return before


@functools.lru_cache(1)
def _limits(setting: str, *changes: tuple[str, int]) -> Limits:
    return Limits(**parse_limits(setting) | dict(changes))


def parse_limits(text: str) -> dict[str, int]:
    """From `nodes=5M, allocation_bytes=16GiB`."""
    limits = {}
    for item in filter(str.strip, re.split(r"[,;]", text.lower())):
        name, _, value = (part.strip() for part in item.replace("-", "_").partition("="))
        _check_name(name)
        number = re.fullmatch(r"(\d[\d_]{0,30}(?<!_)(?:\.\d+)?(?:e\d\d?)?) *([kmgt]i?)?b?", value, re.ASCII)
        limits[name] = int(float(number[1].replace("_", "")) * _SUFFIXES[number[2] or ""]) if number else 0
        if not limits[name]:
            raise InvalidArgumentError(f"the limit {name} must be a positive number such as 500 or 8GiB, got {value!r}")
    return limits


def _check_name(name: str) -> None:
    names = [field.name for field in dataclasses.fields(Limits)]
    if name not in names:
        raise InvalidArgumentError(f"there is no limit named {name!r}; the limits are {', '.join(names)}")


def refusal(name: str, what: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"{what}, which is past the limit {name}={getattr(get_limits(), name):,}. If you trust the model, raise it "
        f"with graphkiln.set_limits({name}=...) or --limit {name}=..."
    )


def check(name: str, amount: int, what: str) -> None:
    """`what` has `{}` in the place of the amount."""
    if amount > getattr(get_limits(), name):
        raise refusal(name, f"{amount:,}".join(what.rsplit("{}", 1)))


def check_allocation(size: int, what: str, *, given: int = 0) -> None:
    """`given` is the bytes of the real data that it follows from."""
    if size > get_limits().allocation_bytes + GROWTH * given:
        raise refusal("allocation_bytes", f"{what} would take {size:,} bytes")


class _Allowance(threading.local):
    left: int | None = None


_allowance = _Allowance()


def may_make_constant(size: int) -> bool:
    """Inside `compiling`, the bytes are taken from its allowance."""
    if _allowance.left is None:
        return size <= get_limits().constant_bytes
    if fits := size <= _allowance.left:
        _allowance.left -= size
    return fits


def make_constant(size: int, what: str) -> None:
    if not may_make_constant(size):
        raise refusal("constant_bytes", f"{what} would take {size:,} bytes")


_inflated: WeakValueDictionary[int, Array] = WeakValueDictionary()


def mark_inflated(array: Array) -> None:
    """Its source held only a few of its elements, so its size must not earn the model any more room."""
    _inflated[id(array)] = array


def is_inflated(array: Array) -> bool:
    return id(array) in _inflated


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Most of the IR stays alive, and Python's usual pace spends a quarter of a large compilation finding that out."""
    before = gc.get_threshold()
    wanted = (before[0] and max(before[0], _OBJECTS_BETWEEN_COLLECTIONS), *before[1:])
    gc.set_threshold(*wanted)
    try:
        yield
    finally:
        if wanted != before and gc.get_threshold() == wanted:  # else the program has chosen another meanwhile
            gc.set_threshold(*before)


@contextlib.contextmanager
def compiling(weight_bytes: int = 0) -> Iterator[None]:
    """A stage of compilation. It has one allowance for the constants that it makes, and raises only our errors."""
    outer, _allowance.left = _allowance.left, get_limits().constant_bytes + _FOLDING_GROWTH * weight_bytes
    try:
        with _collecting_seldom():
            yield
    except (OpError, Warning):
        raise
    except RecursionError:
        raise ResourceExhaustedError("the model is nested too deeply for Python's recursion limit") from None
    except MemoryError as error:
        raise ResourceExhaustedError(f"out of memory while compiling: {error}".removesuffix(": ")) from None
    except Exception as error:
        raise InternalError(f"this is a bug in graphkiln: {type(error).__name__}: {error}") from error
    finally:
        _allowance.left = outer
