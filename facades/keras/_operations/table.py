"""The table of `keras.ops`, and the node that a call of one adds to a functional model."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphkiln._tracing.conversion import as_array, is_list_of_numbers
from graphkiln._tracing.eager_tensor import eager_tensors
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.function import Function
from graphkiln._tracing.scopes import state
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.configured import as_config, snake_case
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.structures import flat, is_composite
from graphkiln.keras._core.symbolic import keras_tensors_in

_Parameter = inspect.Parameter


class Definition:
    """One op, which is called as its function in `keras.ops` is.

    kind: its class in Keras 3.
    operands: the parameters that are a node's arguments, and not its config. By default, those before the `/`.
    """

    def __init__(self, family: str, kind: str, function: Callable[..., Any], operands: Sequence[str] = ()) -> None:
        self.family, self.kind, self.function = family, kind, function
        own = inspect.signature(function).parameters.values()
        self.operands = operands or [p.name for p in own if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
        self.__signature__ = inspect.Signature(
            [_Parameter(p.name, max(p.kind, p.POSITIONAL_OR_KEYWORD), default=p.default) for p in own]
        )
        self.__name__ = snake_case(kind)
        self._rest = next((p.name for p in own if p.kind is p.VAR_POSITIONAL), None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._bound(*args, **kwargs)
        if next(keras_tensors_in(given), None) is not None:
            operands = [given.pop(name) for name in self.operands]
            computed = {
                name: given.pop(name) for name in list(given) if any(True for _ in keras_tensors_in(given[name]))
            }
            return Operation(self, given)(*(operands[0] if self._rest else operands), **computed)
        if state.trace is not None:
            return self._applied(given)
        arrays = {name: as_array(given[name]) for name in self.operands if is_list_of_numbers(given[name])}
        return eager_tensors(self._compiled(given | ({} if self.kind == "GetItem" else arrays)))

    def run_node(self, config: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Releases of Keras differ in how many of the parameters are a node's arguments."""
        if self._rest:
            return self._applied({**config, self._rest: args})
        names = [*self.operands, *(name for name in self.__signature__.parameters if name not in self.operands)]
        if len(args) > len(names):
            raise misuse(f"{self.__name__} takes at most {len(names)} arguments, got {len(args)}")
        named = {self._spelled(name): value for name, value in {**config, **kwargs}.items()}
        return self._applied(self._bound(**named | dict(zip(names, args))))

    def _spelled(self, name: str) -> str:
        return name if name in self.__signature__.parameters else _OLDER_NAMES.get(name, name)

    def _bound(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise misuse(f"the arguments do not fit {self.__name__}{self.__signature__}: {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _applied(self, given: Mapping[str, Any]) -> Any:
        values = [given[name] for name in self.__signature__.parameters]
        if any(map(is_composite, flat(values))):
            raise UnimplementedError(f"{self.__name__} takes only dense tensors, but got a sparse or ragged one")
        return self.function(*values[:-1], *values[-1]) if self._rest else self.function(*values)

    @functools.cached_property
    def _compiled(self) -> Function:
        return Function(self._applied, reduce_retracing=True)

    def __repr__(self) -> str:
        return f"<graphkiln.keras.ops.{self.__name__}{self.__signature__}>"


_OLDER_NAMES = {"threshold_value": "threshold", "value": "default_value", "image": "images"}

DEFINITIONS: dict[str, Definition] = {}
"""By the names of their classes, which no two families share."""


def define(family: str, **functions: Callable[..., Any] | tuple[Any, ...]) -> None:
    """Each is a function, or a function followed by the names of its operands."""
    for kind, entry in functions.items():
        function, *operands = entry if isinstance(entry, tuple) else (entry,)
        DEFINITIONS[kind] = Definition(family, kind, function, operands)


class FunctionNode(Layer, listed=False):
    """The base of the layers that stand for one call of a function."""

    _is_function = True
    _autocasts = False


class Operation(FunctionNode, listed=False):
    _is_operation = True

    def __init__(self, definition: Definition, config: Mapping[str, Any], name: str | None = None) -> None:
        self._definition, self._config = definition, dict(config)
        super().__init__(name=name)

    def _stem(self) -> str:
        return self._definition.__name__

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self._definition.run_node(self._config, args, kwargs)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **as_config(self._config)}

    def _entry(self) -> dict[str, Any]:
        home, kind = f"keras.src.ops.{self._definition.family}", self._definition.kind
        return {"module": home, "class_name": kind, "config": self.get_config(), "registered_name": kind}
