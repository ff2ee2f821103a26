"""The functions of a dataset, compiled when the first element reaches them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import DType, TensorType, fits
from graphkiln.runtime.deadlines import check_deadline
from graphkiln.runtime.executable import CompileFor
from graphkiln.runtime.host.specialization import Specialized
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import Element
from graphkiln.runtime.state.random_counters import SCOPE
from graphkiln.runtime.state.resources import Resources

_MOST_SHAPES_REMEMBERED = 1024


def require_running(resources: Resources) -> None:
    """For the steps that could go on for ever without giving an element."""
    resources.require_open()
    check_deadline()


class ElementFunction:
    """One version serves all elements that have their declared shapes. Others get one for their ranks.

    `captures` names the op's input with the last arguments, and `passed` those of them that are not compiled in.
    """

    def __init__(
        self,
        compile_for: CompileFor,
        dtypes: Sequence[DType],
        captures: str,
        passed: Sequence[int],
        resources: Resources,
    ) -> None:
        self.captures = captures
        self._compile_for, self._dtypes, self._passed, self._resources = compile_for, dtypes, passed, resources
        self._versions: dict[tuple[TensorType, ...], Specialized] = {}
        self._lock = freed_in_child(threading.Lock())

    def bound(self, takes: Sequence[TensorType], captured: Sequence[Array]) -> Callable[[Element], Element | OpError]:
        held = (x.item() for x in captured if x.dtype == object and x.size == 1)
        self._resources.variables.captured.update(key for key in held if isinstance(key, VariableKey))
        passed = [captured[position] for position in self._passed]
        by_shapes: dict[tuple[tuple[int, ...], ...], Specialized] = {}

        def call(element: Element) -> Element | OpError:
            outer, SCOPE.function = SCOPE.function, self
            try:
                require_running(self._resources)
                shapes = tuple([x.shape for x in element])
                if (version := by_shapes.get(shapes)) is None:
                    if len(by_shapes) == _MOST_SHAPES_REMEMBERED:
                        by_shapes.clear()
                    version = by_shapes[shapes] = self._version([*element, *passed], takes)
                return version(*element, *passed)
            except OpError as error:
                return error
            finally:
                SCOPE.function = outer

        return call

    def _version(self, arguments: Sequence[Any], takes: Sequence[TensorType]) -> Specialized:
        if [np.dtype(x.dtype) for x in arguments] != [dtype.numpy for dtype in self._dtypes]:
            found = ", ".join(x.dtype.name for x in arguments)
            expected = ", ".join(dtype.numpy.name for dtype in self._dtypes)
            raise InvalidArgumentError(f"a dataset's function takes ({expected}), but its elements are ({found})")
        declared = [type_.shape for type_ in takes] + [None] * len(arguments)
        types = tuple(map(_type_for, arguments, declared, self._dtypes))
        with self._lock:
            return self._versions.setdefault(types, Specialized(self._compile_for, types, [""] * len(types)))


def _type_for(array: Array, declared: Shape | None, dtype: DType) -> TensorType:
    is_trusted = declared is not None and fits(array.shape, declared)
    return TensorType(declared if is_trusted else (DYNAMIC,) * array.ndim, dtype)
