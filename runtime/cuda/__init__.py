"""Runs launch plans on an NVIDIA GPU, or on anything else behind the `Driver` protocol.

Private: nothing in this package is part of the public interface.
"""
