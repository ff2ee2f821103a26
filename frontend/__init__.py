"""Files to IR, and back.

Private: nothing in this package is part of the public interface.
"""
