"""Differentiation and vectorisation, and the way back to TensorFlow's ops."""
