"""The rewrites of the `canonicalize` pass, by family.

Private: nothing in this package is part of the public interface.
"""
