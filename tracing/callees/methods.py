"""Ties the traces of a method to one instance, so that neither keeps the other alive."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from graphkiln._tracing.errors import misuse

if TYPE_CHECKING:
    from graphkiln._tracing.concrete import ConcreteFunction
    from graphkiln._tracing.function import Function


class WeaklyBound:
    """A Python method that does not keep its instance alive."""

    def __init__(self, function: Callable[..., Any], instance: Any, name: str) -> None:
        self._function, self.__name__, self.__doc__ = function, name, function.__doc__
        self.__signature__ = inspect.signature(functools.partial(function, None))
        try:
            self._instance = weakref.ref(instance)
        except TypeError:
            kind = type(instance).__name__
            raise misuse(f"{kind} needs '__weakref__' in its __slots__ to have a traced method") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance(), *args, **kwargs)

    def register(self, traced: Function, by_instance: MutableMapping[int, Function]) -> None:
        """`by_instance` holds its values weakly. A finalizer keeps `traced` for as long as the instance lives."""
        instance = self._instance()
        by_instance[id(instance)] = traced
        weakref.finalize(instance, by_instance.pop, id(instance), None).atexit = False
        self._keeper = weakref.finalize(instance, id, traced)
        self._keeper.atexit = False

    def hand_over(self, traced: Function) -> None:
        """Have the instance keep `traced`. A callback may refer to it, and the finalizer would keep both for ever."""
        if hasattr(instance := self._instance(), "__dict__") and self._keeper.detach():
            vars(instance)["_graphkiln_traces"] = _Kept([*vars(instance).get("_graphkiln_traces", ()), traced])


class _Kept(list["Function"]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the instance makes traces of its own."""
        return list, ()


class Method:
    """A `Function` of one instance, which it keeps alive as a bound method does."""

    __slots__ = ("__func__", "__self__", "_function")

    def __init__(self, function: Function, instance: Any, unbound: Function) -> None:
        self._function, self.__self__, self.__func__ = function, instance, unbound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        return self._function.get_concrete_function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self._function is other._function

    def __hash__(self) -> int:
        return id(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__func__.__name__)
