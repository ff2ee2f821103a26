"""Matches a caller's feeds with a compiled function's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln.dialects.tf import dtypes
from graphkiln.frontend.names import canonical_name, near_names
from graphkiln.frontend.ports import Port
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import format_shape


def keys_in_order(ports: Sequence[Port], feeds: Mapping[Any, Any]) -> list[Any]:
    """The key under which `feeds` has each input: its name, its tensor's name, or an object with such a `.name`."""
    positions = {port.tensor: i for i, port in enumerate(ports)} | {port.name: i for i, port in enumerate(ports)}
    keys: dict[int, Any] = {}
    for key in feeds:
        name = key if isinstance(key, str) else getattr(key, "name", None)
        if not isinstance(name, str):
            raise InvalidArgumentError(f"the key of a feed must be a name or have one, got {key!r}")
        position = positions.get(name, positions.get(canonical_name(name)))
        if position is None:
            hint = near_names(name, [port.name for port in ports]) or f"; {describe_inputs(ports)}"
            raise InvalidArgumentError(f"'{name}' is not an input of the model{hint}")
        if position in keys:
            raise InvalidArgumentError(f"the input '{ports[position].name}' is fed more than once")
        keys[position] = key
    if missing := [port for position, port in enumerate(ports) if position not in keys]:
        described = (
            f"'{port.name}' with dtype {dtypes.tf_name(port.type.dtype)} and shape {format_shape(port.type.shape)}"
            for port in missing
        )
        raise InvalidArgumentError(f"You must feed a value for placeholder tensor {' and '.join(described)}")
    return [keys[position] for position in range(len(ports))]


def describe_inputs(ports: Sequence[Port]) -> str:
    return f"it takes {', '.join(repr(port.name) for port in ports)}" if ports else "it takes none"
