"""The inputs that a model is tuned on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln._calls.feeds import keys_in_order
from graphkiln._composites import flat_feeds
from graphkiln.frontend.ports import Port
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import STRING, format_shape
from graphkiln.runtime.feeds import as_feed

HOW_TO_GIVE = "give tune_inputs= (or --input)"


def given_arguments(ports: Sequence[Port], feeds: Mapping[Any, Any]) -> list[Array]:
    feeds = flat_feeds(feeds, [port.name for port in ports])
    return [as_feed(feeds[key], port.type, port.name) for key, port in zip(keys_in_order(ports, feeds), ports)]


def made_up_arguments(ports: Sequence[Port]) -> list[Array]:
    """Floats are from 0 to 1. Integers are 0, which indexes any table, and strings are empty."""
    rng, arguments = np.random.default_rng(0), []
    for port in ports:
        shape, dtype = port.type.shape, port.type.dtype
        if not port.type.is_static:  # what wins at one size may lose at another, so no size is guessed
            raise InvalidArgumentError(
                f"tuning needs the size of '{port.name}', whose shape is {format_shape(shape)}: "
                f"{HOW_TO_GIVE} of the usual size, or fix the shape with shapes= (or --shape)"
            )
        extents = [extent for extent in shape or () if isinstance(extent, int)]
        values = rng.random(extents) if dtype.is_float else np.full(extents, b"" if dtype == STRING else 0)
        arguments.append(np.asarray(values).astype(dtype.numpy))
    return arguments
