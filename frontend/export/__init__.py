"""Writes the tf dialect in TensorFlow's formats."""
