"""IR to IR: one pass a file, and the named pipelines.

Private: nothing in this package is part of the public interface.
"""
