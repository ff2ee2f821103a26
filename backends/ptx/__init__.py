"""PTX for NVIDIA GPUs.

Private: nothing in this package is part of the public interface.
"""
