"""Seeded draws of the arguments of Keras's numeric layers. Each adds a branch to a model of Keras 2 or Keras 3."""

from . import attention, elementwise, recurrent, spatial  # noqa: F401
from .draw import DRAWS, Draw

__all__ = ["DRAWS", "Draw"]
