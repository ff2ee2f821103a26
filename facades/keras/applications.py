"""Each family's `preprocess_input`, as in `applications.resnet50.preprocess_input`. The models come from files."""

from __future__ import annotations

import functools
from typing import Any

from graphkiln import ops
from graphkiln._tracing.eager_tensor import eager_tensors
from graphkiln._tracing.errors import misuse
from graphkiln.frontend.keras.scalings import MODE_OF_APPLICATION, SCALINGS
from graphkiln.keras._core.modules import add_module

_MODES = {**MODE_OF_APPLICATION, "imagenet_utils": "caffe", "regnet": None, "resnet_rs": None}


def _preprocess_input(x: Any, data_format: str | None = None, mode: str | None = None) -> Any:
    """From RGB in [0, 255]."""
    if data_format not in (None, "channels_last") or mode not in (None, *SCALINGS):
        raise misuse(f"preprocess_input takes channels_last and caffe, tf or torch, got {data_format} and {mode}")
    if mode is None:
        return x
    divisor, mean, deviation, is_bgr = SCALINGS[mode]
    x = ops.cast(x, "float32")
    x = ops.reverse(x, [-1]) if is_bgr else x
    x = ops.subtract(x if divisor == 1 else ops.divide(x, divisor), mean)
    return eager_tensors(x if deviation == 1 else ops.divide(x, deviation))


__all__ = sorted(_MODES)

for _name, _mode in _MODES.items():
    add_module(__name__, _name, preprocess_input=functools.partial(_preprocess_input, mode=_mode))
