"""The settings that scripts ask Keras for."""

from __future__ import annotations

from graphkiln.keras._core.layer import names_used

__all__ = ["backend", "clear_session", "epsilon", "floatx", "image_data_format"]


def backend() -> str:
    return "tensorflow"


def floatx() -> str:
    return "float32"


def epsilon() -> float:
    return 1e-7


def image_data_format() -> str:
    return "channels_last"


def clear_session() -> None:
    """Number layers from the start again."""
    names_used.clear()
