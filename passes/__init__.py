"""IR to IR: the passes of each level, and the named pipelines.

Private: nothing in this package is part of the public interface.
"""
