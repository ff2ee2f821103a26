"""The contract between a compiled function, whatever its target, and the code that calls it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.location import Location
from graphkiln.ir.types import TensorType, Type, lives_on_host


class ArgumentMismatch(Exception):
    """An argument is not in the exact form that `Executable.run` takes. Nothing has run."""


class Executable(Protocol):
    """A compiled function. It may be called from several threads, and from its own host calls."""

    @property
    def run(self) -> Callable[..., list[Any]]:
        """Takes the arguments by position, and gives results that nothing else refers to.

        A ranked numeric tensor must be an aligned, C-contiguous `ndarray` with the declared element type, rank and
        static extents; otherwise `ArgumentMismatch` is raised. So a caller can try first and convert only on failure.
        Values that live on the host pass through as they are.
        """

    def takes_as_it_is(self, value: object, /) -> bool:
        """Whether this feed must not be converted to NumPy, as one on a GPU."""


CompileFor: TypeAlias = Callable[[Sequence[Type], Mapping[int, Array]], Executable]
"""Compiles one function for these argument types, with the arguments at some positions replaced by constants."""


@dataclass(frozen=True)
class HostCall:
    """What a `prim.host` operation asks of Python. The attributes are free of symbolic dims."""

    handler: str
    attrs: Mapping[str, Any]
    operand_types: tuple[Type, ...]
    result_types: tuple[Type, ...]
    location: Location


Handler: TypeAlias = Callable[..., Sequence[Any]]
"""Takes a host call's operands by position, and may keep them. The executable checks the types of its results."""

HostBinder: TypeAlias = Callable[[HostCall], Handler]
"""Asked once for each host call, when an executable is made. It raises if it cannot serve the call."""


def conforms(value: Any, type_: Type) -> bool:
    """Whether `value` is in the exact form that `Executable.run` takes for `type_`."""
    if not isinstance(type_, TensorType) or lives_on_host(type_):
        return True
    return (
        type(value) is np.ndarray
        and value.dtype == type_.dtype.numpy
        and value.flags.c_contiguous
        and value.flags.aligned
        and value.ndim == len(type_.dims())
        and all(not isinstance(want, int) or want == got for want, got in zip(type_.dims(), value.shape))
    )
