"""What TensorFlow 1 spells or computes differently."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from google.protobuf import text_encoding

from graphkiln import ops
from graphkiln._formats.text import as_text, read_file
from graphkiln.ir.errors import NotFoundError
from graphkiln.tf._functions import for_scripts

_RESIZERS = {"bilinear": "Bilinear", "nearest": "NearestNeighbor", "bicubic": "Bicubic", "area": "Area"}


def _resizer(method: str) -> Callable[..., Any]:
    def resize(
        images: Any, size: Any, align_corners: bool = False, name: str | None = None, half_pixel_centers: bool = False
    ) -> Any:
        options = {"half_pixel_centers": True} if half_pixel_centers else {}
        raw = getattr(ops.raw, f"Resize{_RESIZERS[method]}")
        return raw(images, size, align_corners=align_corners, name=name, **options)

    return resize


@for_scripts
def resize_images(
    images: Any, size: Any, method: str | int = "bilinear", align_corners: bool = False, *, name: str | None = None
) -> Any:
    """Its pixels are not centred, as those of TensorFlow 2's `resize` are."""
    x, resize = ops.convert_to_tensor(images), _resizer(list(_RESIZERS)[method] if isinstance(method, int) else method)
    if x.shape is not None and tuple(x.shape[-3:-1]) == tuple(size if isinstance(size, list | tuple) else ()):
        return x
    return ops.squeeze(resize(x[None], size, align_corners), 0) if x.ndim == 3 else resize(x, size, align_corners)


IMAGE = {
    "resize_images": resize_images,
    "resize_nearest_neighbor": for_scripts(_resizer("nearest")),
    **{f"resize_{method}": for_scripts(_resizer(method)) for method in ("bilinear", "bicubic", "area")},
}


@for_scripts
def dropout(x: Any, keep_prob: Any = None, noise_shape: Any = None, seed: Any = None, **options: Any) -> Any:
    rate = {} if keep_prob is None else {"rate": 1 - keep_prob}
    return ops.nn.dropout(x, noise_shape=noise_shape, seed=seed, **rate, **options)


@for_scripts
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """A vector chooses rows."""
    return ops.where(condition, name=name) if x is None else ops.raw.Select(condition, x, y, name=name)


def run_app(main: Callable[..., Any] | None = None, argv: list[str] | None = None) -> None:
    sys.exit((main or sys.modules["__main__"].main)(sys.argv if argv is None else argv))


def get_checkpoint_state(checkpoint_dir: str | os.PathLike[str], latest_filename: str | None = None) -> Any:
    """None if the folder has no list of checkpoints."""
    with contextlib.suppress(NotFoundError):
        text = as_text(read_file(Path(checkpoint_dir, latest_filename or "checkpoint"))) or ""

        def paths(field: str) -> list[str]:
            quoted = re.findall(rf'(?m)^{field}: *"(.*)"', text)
            return [os.path.join(checkpoint_dir, os.fsdecode(text_encoding.CUnescape(path))) for path in quoted]

        for latest in paths("model_checkpoint_path"):
            return SimpleNamespace(
                model_checkpoint_path=latest, all_model_checkpoint_paths=paths("all_model_checkpoint_paths")
            )
    return None


def latest_checkpoint(checkpoint_dir: str | os.PathLike[str], latest_filename: str | None = None) -> str | None:
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    prefix: str | None = state and state.model_checkpoint_path
    return prefix if prefix and (os.path.exists(f"{prefix}.index") or os.path.exists(prefix)) else None
