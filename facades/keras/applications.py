"""Each family's `preprocess_input`, as in `applications.resnet50.preprocess_input`. The models come from files."""

from __future__ import annotations

import functools
from typing import Any

from graphkiln import ops
from graphkiln._tracing.eager_tensor import eager_tensors
from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.modules import add_module

_FAMILIES = {
    "caffe": "imagenet_utils resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
    "torch": "densenet",
    None: "convnext efficientnet efficientnet_v2 mobilenet_v3 regnet resnet_rs",  # these scale inside the model
}


def _preprocess_input(x: Any, data_format: str | None = None, mode: str | None = None) -> Any:
    """From RGB in [0, 255]."""
    if data_format not in (None, "channels_last") or mode not in _FAMILIES:
        raise misuse(f"preprocess_input takes channels_last and caffe, tf or torch, got {data_format} and {mode}")
    if mode is None:
        return x
    x = ops.cast(x, "float32")
    if mode == "tf":
        return eager_tensors(ops.subtract(ops.divide(x, 127.5), 1.0))
    if mode == "torch":
        return eager_tensors(
            ops.divide(ops.subtract(ops.divide(x, 255.0), [0.485, 0.456, 0.406]), [0.229, 0.224, 0.225])
        )
    return eager_tensors(ops.subtract(ops.reverse(x, [-1]), [103.939, 116.779, 123.68]))


__all__ = sorted(" ".join(_FAMILIES.values()).split())

for _mode, _names in _FAMILIES.items():
    for _name in _names.split():
        add_module(__name__, _name, preprocess_input=functools.partial(_preprocess_input, mode=_mode))
