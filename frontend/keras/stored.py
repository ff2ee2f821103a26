"""The weights in a Keras file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln.ir.attributes import Array

KERAS_VERSION = "3.16.0"
"""The Keras whose rules `gk.keras` follows, and whose format it writes."""

Named: TypeAlias = list[tuple[str, Array]]


@dataclass
class StoredWeights:
    """A `.keras` or `.weights.h5` file has `arrays`, and the older layout of HDF5 has `layers`."""

    label: str
    arrays: dict[str, dict[str, Array]] = field(default_factory=dict)
    """By the `plain_path` of their group, and then by name."""
    assets: dict[str, dict[str, bytes]] = field(default_factory=dict)
    layers: dict[str, Named] | None = None
    own: Named = field(default_factory=list)
    """Of the model itself, beside its `layers`."""
    optimizer: Named = field(default_factory=list)
    backend: str = "tensorflow"


def plain_path(path: str) -> str:
    """Without what differs between versions and systems: private attributes' underscores, and Windows's slashes."""
    names = (name.lstrip("_") for name in path.replace("\\", "/").split("/") if name)
    return "/".join("layers" if name == "layer_checkpoint_dependencies" else name for name in names)
