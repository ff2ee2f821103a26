"""Bounds on a request besides its size, since a few bytes can stand for much more in memory."""

HIGHEST_RANK = 32

MOST_CONTAINERS = 1 << 22
"""Of the lists and objects in a JSON body."""

MOST_STRINGS = 1 << 20
"""Of the examples in a request, or the strings in a TensorProto."""
