"""The lowerings of TensorFlow's ops to primitives, one family a file.

Private: nothing in this package is part of the public interface.
"""
