"""IR to code, and what the targets share.

Private: nothing in this package is part of the public interface.
"""
