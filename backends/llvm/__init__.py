"""LLVM IR generation that every target shares.

Private: nothing in this package is part of the public interface.
"""
