"""What scripts use around a model."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln.frontend.keras.custom_objects import custom_object_scope
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.lookup import get_custom_objects, register_keras_serializable

__all__ = [
    "CustomObjectScope", "Sequence", "custom_object_scope", "get_custom_objects", "img_to_array", "load_img",
    "pad_sequences", "register_keras_serializable", "set_random_seed", "to_categorical",
]  # fmt: skip

CustomObjectScope = custom_object_scope

_MODES = {"rgb": "RGB", "rgba": "RGBA", "grayscale": "L"}


class Sequence:
    """Data in batches: a subclass has `__len__` and `__getitem__`."""

    def __init__(self, **options: Any) -> None:
        """Keras's options for workers are taken, and the batches are made in the caller's thread."""

    def on_epoch_end(self) -> None:
        pass


def set_random_seed(seed: int) -> None:
    """Python's, NumPy's and that of `gk.ops.random`."""
    random.seed(seed)
    np.random.seed(seed)
    ops.random.set_seed(seed)


def to_categorical(x: Any, num_classes: int | None = None) -> Array:
    """One-hot rows. A last axis of 1 is taken as the labels' own."""
    labels = np.asarray(x, np.int64)
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    rows = np.zeros((*labels.shape, num_classes or labels.max() + 1))
    np.put_along_axis(rows, labels[..., None], 1, -1)
    return rows


def pad_sequences(
    sequences: Iterable[Any], maxlen: int | None = None, dtype: Any = "int32", padding: str = "pre",
    truncating: str = "pre", value: Any = 0.0,
) -> Array:  # fmt: skip
    """The sequences as rows of one length."""
    if not {padding, truncating} <= {"pre", "post"}:
        raise misuse(f"padding and truncating must be 'pre' or 'post', got {padding!r} and {truncating!r}")
    rows = list(sequences)
    length = max(map(len, rows), default=0) if maxlen is None else maxlen
    padded = np.full((len(rows), length, *np.shape(next(itertools.chain(*rows), 0))), value, dtype)
    for place, row in zip(padded, rows):
        if len(kept := row[max(len(row) - length, 0) :] if truncating == "pre" else row[:length]):
            place[slice(length - len(kept), None) if padding == "pre" else slice(len(kept))] = kept
    return padded


def load_img(path: Any, color_mode: str = "rgb", target_size: Any = None, interpolation: str = "nearest") -> Any:
    """A Pillow image, of `target_size` (height, width) if that is given. It needs the `images` extra."""
    from PIL import Image

    with Image.open(path) as image:
        converted = image.convert(_MODES[color_mode])
    if target_size is None:
        return converted
    return converted.resize((target_size[1], target_size[0]), Image.Resampling[interpolation.upper()])


def img_to_array(img: Any, dtype: Any = None) -> Array:
    """With the channels last."""
    return np.atleast_3d(np.array(img, dtype or np.float32))
