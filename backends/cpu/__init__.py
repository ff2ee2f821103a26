"""Machine code for x86-64 and AArch64.

Private: nothing in this package is part of the public interface.
"""
