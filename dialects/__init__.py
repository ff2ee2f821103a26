"""What each operation means: signature, type rule, evaluator and lowering.

Private: nothing in this package is part of the public interface.
"""
