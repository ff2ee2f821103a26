"""The loop dialect: kernels, contractions over packed weights, and buffers.

Private: nothing in this package is part of the public interface.
"""

from graphkiln.dialects.loop import contractions, kernels, winograd

__all__ = ["contractions", "kernels", "winograd"]
