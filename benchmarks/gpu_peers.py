"""The work of `gpu.py` in eager PyTorch: the same shapes with other random weights, on cuBLAS and cuDNN."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Work = Callable[[], torch.Tensor]


def matmul(m: int, k: int, n: int) -> Work:
    a, b = torch.randn(m, k), torch.randn(k, n)
    return lambda: a @ b


def _image(*shape: int) -> torch.Tensor:
    return torch.randn(*shape).contiguous(memory_format=torch.channels_last)


def _conv(size: int, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2).to(memory_format=torch.channels_last)


def convolution(batch: int, size: int, width: int) -> Work:
    x, layer = _image(batch, width, size, size), _conv(3, width, width)
    return lambda: layer(x).relu_()


def gelu(rows: int, width: int) -> Work:
    x = torch.randn(rows, width)
    return lambda: functional.gelu(x)


def softmax(rows: int, width: int) -> Work:
    x = torch.randn(rows, width)
    return lambda: x.softmax(-1)


def layer_norm(rows: int, width: int) -> Work:
    x, layer = torch.randn(rows, width), nn.LayerNorm(width)
    return lambda: layer(x)


def scan(rows: int, width: int) -> Work:
    x = torch.randn(rows, width)
    return lambda: x.cumsum(-1)


def sort(rows: int, width: int) -> Work:
    x = torch.randn(rows, width)
    return lambda: x.sort(descending=True).values


def mlp() -> Work:
    layers = nn.Linear(64, 128), nn.ReLU(True), nn.Linear(128, 128), nn.ReLU(True), nn.Linear(128, 10), nn.Softmax(-1)
    x, model = torch.randn(1, 64), nn.Sequential(*layers)
    return lambda: model(x)


class _Bottleneck(nn.Module):
    def __init__(self, channels: int, inner: int, stride: int, projects: bool) -> None:
        super().__init__()
        first, second = _conv(1, channels, inner, stride), _conv(3, inner, inner)
        self.path = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), _conv(1, inner, 4 * inner))
        self.shortcut = _conv(1, channels, 4 * inner, stride) if projects else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet(size: int = 224, width: int = 64, blocks: tuple[int, ...] = (3, 4, 6, 3), classes: int = 1000) -> Work:
    layers, channels = [_conv(7, 3, width, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate(blocks):
        for block in range(count):
            layers.append(_Bottleneck(channels, width << stage, 2 if stage and not block else 1, not block))
            channels = 4 * width << stage
    x = _image(1, 3, size, size)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
    return lambda: model(x)


def bert(length: int = 128, width: int = 768, heads: int = 12, depth: int = 6, vocabulary: int = 8192) -> Work:
    ids, absent = torch.randint(vocabulary, (1, length)), torch.arange(length)[None] >= length * 3 // 4
    words = nn.Embedding(vocabulary, width)
    layers = [nn.TransformerEncoderLayer(width, heads, 4 * width, 0, "gelu", batch_first=True) for _ in range(depth)]
    layers = [layer.eval() for layer in layers]

    def forward() -> torch.Tensor:
        x = words(ids)
        for layer in layers:
            x = layer(x, src_key_padding_mask=absent)
        return x

    return forward


def prepare(family: str, dtype: str, device: str, sizes: dict[str, Any]) -> Callable[[], None]:
    """A call that does the work and waits for it."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # graphkiln's f32 is f32 too
    torch.set_grad_enabled(False)
    torch.set_default_dtype(getattr(torch, dtype))
    with torch.device(device):
        work = globals()[family](**sizes)

    def call() -> None:
        work()
        if device == "cuda":
            torch.cuda.synchronize()

    return call
