"""Loops over bytes that would be too slow in Python. They are written in a subset of it, which `jit` compiles."""
