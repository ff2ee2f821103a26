"""TensorFlow Serving's protocol, and a server for it.

Private: nothing in this package is part of the public interface.
"""
