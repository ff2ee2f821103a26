"""How Keras's applications scale an image's pixels. The user names one; nothing is read from a model's name."""

from __future__ import annotations

from typing import NamedTuple


class Scaling(NamedTuple):
    """From RGB in [0, 255] to `(pixels / divisor - mean) / deviation`."""

    divisor: float = 1.0
    mean: float | tuple[float, ...] = 0.0
    deviation: float | tuple[float, ...] = 1.0
    is_bgr: bool = False


SCALINGS = {
    "caffe": Scaling(mean=(103.939, 116.779, 123.68), is_bgr=True),
    "tf": Scaling(127.5, 1.0),
    "torch": Scaling(255.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
"""By the `mode` of `preprocess_input`."""

MODE_OF_APPLICATION: dict[str, str | None] = {
    **dict.fromkeys(("resnet", "resnet50", "vgg16", "vgg19"), "caffe"),
    **dict.fromkeys(("inception_resnet_v2", "inception_v3", "mobilenet", "mobilenet_v2"), "tf"),
    **dict.fromkeys(("nasnet", "resnet_v2", "xception"), "tf"),
    "densenet": "torch",
    **dict.fromkeys(("convnext", "efficientnet", "efficientnet_v2", "mobilenet_v3")),  # these scale inside the model
}
