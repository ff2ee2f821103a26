"""Keras's models and layers, on `gk.ops`."""
