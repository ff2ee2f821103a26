"""TensorFlow's ops.

Private: nothing in this package is part of the public interface.
"""
