"""Finds what a config names: among the user's custom objects, or graphkiln's own. Nothing is ever imported."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from graphkiln._tracing.errors import misuse
from graphkiln.frontend.keras.custom_objects import PACKAGES_OF_KERAS, in_force, registered
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.configured import Configured, from_plain, snake_case
from graphkiln.keras._core.scopes import reading

_T = TypeVar("_T")


class MissingObjects(UnimplementedError, ValueError):
    """A config names classes or functions that are not Keras's own. Keras raises a `ValueError` for that."""

    wanted: dict[str, str]
    """What each is, by the name to supply it under."""


def missing(wanted: Mapping[str, str]) -> MissingObjects:
    listed = ", ".join(f"{name!r} ({what})" for name, what in wanted.items())
    error = MissingObjects(
        f"the model needs code that is not in its file, or that would have to be run from it: {listed}. Write each "
        f"as a gk.keras layer or a function on gk.ops, and pass custom_objects={{{next(iter(wanted))!r}: ...}}"
    )
    error.wanted = dict(wanted)
    return error


def all_or_missing(make: Callable[[Any], _T], items: Iterable[Any]) -> list[_T]:
    """`map`, which goes on past a missing object so as to name them all at once."""
    made: list[_T] = []
    wanted: dict[str, str] = {}
    for item in items:
        try:
            made.append(make(item))
        except MissingObjects as error:
            wanted |= error.wanted
    if wanted:
        raise missing(wanted)
    return made


def custom(*names: Any) -> Any:
    """The user's object under the first of these names, with or without its package, or None."""
    spellings = [spelled for name in names if isinstance(name, str) for spelled in (name, name.rpartition(">")[2])]
    found = in_force()
    return next((found[name] for name in spellings if name in found), None)


def get_custom_objects() -> dict[str, Any]:
    """Those that any config may name. The dict may be changed."""
    return registered


def register_keras_serializable(package: str = "Custom", name: str | None = None) -> Callable[[Any], Any]:
    """Decorator for a class or a function that any config may name from now on."""

    def register(thing: Any) -> Any:
        thing._registered_name = f"{package}>{name or thing.__name__}"
        registered[thing._registered_name] = thing
        return thing

    return register


def is_of_keras(entry: Mapping[str, Any]) -> bool:
    """A user's class may have the name of a built-in one. HDF5 files do not say whose it is."""
    return "module" not in entry or str(entry["module"]).partition(".")[0] in PACKAGES_OF_KERAS


def object_of(family: type[Configured], given: Any) -> Any:
    """From a name, such as "he_normal" or "HeNormal", or an entry of a config. A class is called; the rest stays."""
    if isinstance(given, type):
        return given()
    if not isinstance(given, str | Mapping):
        return given
    entry: Mapping[str, Any] = {"class_name": given} if isinstance(given, str) else given
    if entry.get("class_name") == "function":
        entry = {"class_name": entry["config"]}
    if not isinstance(name := entry.get("class_name"), str):
        raise misuse(f"expected a name or a dict with a class_name, got {given!r:.200}")
    kind = custom(entry.get("registered_name"), name)
    if kind is None and is_of_keras(entry):
        spellings = (kind for key, kind in family._builtin.items() if name in (snake_case(key), key.lower()))
        kind = family._builtin.get(name) or next(spellings, None)
    if kind is None:
        raise missing({name: f"a custom {family.__name__.lower()}"})
    if not isinstance(kind, type):
        return kind
    config = from_plain(entry.get("config", {}))
    return kind.from_config(config) if hasattr(kind, "from_config") else kind(**config)


def function_of(given: Any, builtin: Mapping[str, Any], what: str) -> Any:
    """From a name or an entry of a config. Anything else stays."""
    match given:
        case str(name) | {"class_name": "function", "config": str(name)}:
            is_users = isinstance(given, Mapping) and given.get("module", "") is None  # it may have a built-in's name
            if (found := custom(name) or (None if is_users else builtin.get(name))) is None:
                raise missing({name: what})
            return found
    return given


class Absent:
    """Stands for a custom object that only training would need, so that the model runs without it."""

    def __init__(self, given: Any, error: MissingObjects) -> None:
        self._given, self._wanted = given, error.wanted

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise missing(self._wanted)

    def _entry(self) -> Any:
        return self._given


def object_or_absent(family: type[Configured], given: Any) -> Any:
    try:
        return object_of(family, given)
    except MissingObjects as error:
        if reading.version is None:
            raise
        return Absent(given, error)
