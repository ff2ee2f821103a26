"""The primitives that every TensorFlow op is lowered to.

Private: nothing in this package is part of the public interface.
"""
