"""The loop dialect: kernels, contractions over packed weights, and buffers.

Private: nothing in this package is part of the public interface.
"""

from graphkiln.dialects.loop import contractions, kernels, selecting, winograd

__all__ = ["contractions", "kernels", "selecting", "winograd"]
