"""Compile TensorFlow graphs to fast native code."""
