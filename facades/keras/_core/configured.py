"""The base of all that has a config: layers, initializers, optimizers, losses and so on."""

from __future__ import annotations

import inspect
import numbers
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from graphkiln._tracing.errors import misuse
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.scopes import reading

_REQUIRED = inspect.Parameter.empty


class Configured:
    """In graphkiln's own subclasses, each public annotated attribute is an argument, and an entry of the config.

    A class's own arguments come before those that it inherits. They are named as in Keras 3, which is what
    `get_config` writes. The tables below say what else is taken; each adds to those of the base classes.
    """

    _renamed: ClassVar[Mapping[str, str]] = {}
    """Older spellings, and the arguments that they mean."""
    _ignored: ClassVar[tuple[str, ...]] = ()
    """Arguments that change no result."""
    _only: ClassVar[Mapping[str, Any]] = {}
    """Arguments of which one value is supported, and None."""
    _not_in_keras3: ClassVar[tuple[str, ...]] = ()
    """Arguments that a config leaves out while they have their defaults."""

    _defaults: ClassVar[dict[str, Any]] = {}
    _builtin: ClassVar[dict[str, type[Any]]]
    """The classes of this one's family, by the names that configs know them under."""
    _module: ClassVar[str]

    def __init_subclass__(cls, module: str | None = None, listed: bool = True) -> None:
        """`module` starts a family, and is its home in Keras. A config names only public, `listed` classes."""
        if module is not None:
            cls._builtin, cls._module = {}, module
        if not is_builtin(cls):
            return
        own = [name for name, type_ in inspect.get_annotations(cls).items() if "ClassVar" not in type_]
        names = [*own, *(name for base in cls.__mro__[1:] for name in vars(base).get("_defaults", ()))]
        cls._defaults = {name: _default(cls, name) for name in names if not name.startswith("_")}
        tables = [vars(base) for base in reversed(cls.__mro__)]
        for name in ("_renamed", "_only"):
            setattr(cls, name, {key: value for table in tables for key, value in table.get(name, {}).items()})
        for name in ("_ignored", "_not_in_keras3"):
            setattr(cls, name, tuple({item for table in tables for item in table.get(name, ())}))
        if listed and not cls.__name__.startswith("_"):
            cls._builtin[cls.__name__] = cls

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind, given = type(self).__name__, dict(zip(self._defaults, args))
        if len(args) > len(given):
            raise misuse(f"{kind} takes at most {len(given)} arguments by position, got {len(args)}")
        for spelled, value in kwargs.items():
            name = self._renamed.get(spelled, spelled)
            if name in self._defaults:
                if name in given and value is not None and given[name] is not None:
                    raise misuse(f"{kind} got the argument '{name}' twice")
                given[name] = given.get(name) if value is None else value
            elif name in self._only:
                if value is not None and value != self._only[name]:
                    raise UnimplementedError(f"{kind} supports only {name}={self._only[name]!r}, got {value!r}")
            elif name not in self._ignored and (value is not None or reading.version is None):
                raise misuse(f"{kind} has no argument '{name}'; it has {', '.join(self._defaults) or 'none'}")
        for name, default in self._defaults.items():
            if (value := given.get(name, default)) is _REQUIRED:
                raise misuse(f"{kind} needs the argument '{name}'")
            setattr(self, name, self._converted(name, value))
        self._prepare()

    def _converted(self, name: str, value: Any) -> Any:
        """An argument as it is kept."""
        return value

    def _prepare(self) -> None:
        """Check and complete the arguments."""

    def _require(self, holds: Any, name: str, rule: str, value: Any) -> None:
        if not holds:
            raise misuse(f"{type(self).__name__}'s {name} must be {rule}, got {value!r:.200}")

    def _one_of(self, name: str, value: Any, *choices: Any) -> Any:
        value = value.lower() if isinstance(value, str) else value
        self._require(value in choices, name, f"one of {', '.join(map(repr, choices))}", value)
        return value

    def _whole(self, name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
        """Keras 2 takes 64.0 for 64. Ops take sizes as int32."""
        fits = isinstance(value, numbers.Real) and least <= float(value) <= most and float(value).is_integer()
        self._require(fits, name, f"a whole number from {least} to {most}", value)
        return int(value)

    def _check_choice(self, name: str, *choices: Any) -> None:
        setattr(self, name, self._one_of(name, getattr(self, name), *choices))

    def _check_count(self, name: str, least: int = 1, *, may_be_none: bool = False) -> None:
        if (value := getattr(self, name)) is not None or not may_be_none:
            setattr(self, name, self._whole(name, value, least, 2**63 - 1))

    def get_config(self) -> dict[str, Any]:
        values = {name: as_config(getattr(self, name)) for name in self._defaults}
        return {k: v for k, v in values.items() if k not in self._not_in_keras3 or v != as_config(self._defaults[k])}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**config)

    def _entry(self) -> dict[str, Any]:
        """What stands for it in the config of something else."""
        kind = type(self)
        if is_builtin(kind):
            home, registered = self._module, None
        else:
            home, registered = None, getattr(kind, "_registered_name", kind.__name__)
        return {"module": home, "class_name": kind.__name__, "config": self.get_config(), "registered_name": registered}


def _default(cls: type, name: str) -> Any:
    """A property may stand in the place of a default that a base class has given."""
    for base in cls.__mro__:
        if name in vars(base) and not isinstance(vars(base)[name], property):
            return vars(base)[name]
        if name in vars(base).get("_defaults", ()) and base is not cls:
            return vars(base)["_defaults"][name]
    return _REQUIRED


def is_builtin(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("graphkiln.")


def snake_case(name: str) -> str:
    """As Keras names a layer after its class, which is also the layer's path in a `.keras` file."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def as_config(value: Any) -> Any:
    """Plain data that JSON can hold, as Keras 3 writes it."""
    if hasattr(value, "_entry"):
        return value._entry()
    if isinstance(value, Mapping):
        return {key: as_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_config, value))
    if isinstance(value, slice):
        bounds = {"start": value.start, "stop": value.stop, "step": value.step}
        return {"class_name": "__slice__", "config": as_config(bounds)}
    if isinstance(value, np.ndarray):
        dtype = "string" if value.dtype.kind in "OSU" else value.dtype.name
        return {"class_name": "__numpy__", "config": {"value": as_config(value.tolist()), "dtype": dtype}}
    if isinstance(value, bytes):
        return {"class_name": "__bytes__", "config": {"value": value.decode(errors="surrogateescape")}}
    if value is Ellipsis:
        return {"class_name": "__ellipsis__", "config": {}}
    if isinstance(value, np.dtype):
        return "string" if value.kind == "O" else value.name
    if isinstance(value, np.generic):
        return value.item()
    if callable(value):
        name = getattr(value, "_registered_name", getattr(value, "__name__", type(value).__name__))
        function = {"module": None, "class_name": "function", "config": name, "registered_name": name}
        return name if is_builtin(value) else function
    return value


def from_plain(value: Any) -> Any:
    """Undoes what any Keras has done to tuples, slices and arrays to fit them into JSON."""
    match value:
        case {"class_name": "__tuple__", "items": list(items)} | {"class_name": "__tuple__", "config": list(items)}:
            return tuple(map(from_plain, items))
        case {"class_name": "__tuple__", "config": {"value": list(items)}}:
            return tuple(map(from_plain, items))
        case {"class_name": "TensorShape", "items": items}:
            return items
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case {"class_name": "__slice__", "config": bounds}:
            return slice(*(from_plain(bounds[name]) for name in ("start", "stop", "step")))
        case {"class_name": "__bytes__", "config": {"value": str(text)}}:
            return text.encode(errors="surrogateescape")
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": items, "dtype": str(dtype)}}:
            is_numeric = re.fullmatch(r"bool|(u?int|float|complex)\d+", dtype)
            return np.array(from_plain(items), dtype if is_numeric else object)
        case {"type": "ndarray", "value": items}:
            return np.array(items)
        case dict():
            return {key: from_plain(item) for key, item in value.items()}
        case list():
            return list(map(from_plain, value))
    return value
