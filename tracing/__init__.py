"""The second frontend: traces Python functions into the tf dialect.

Private: nothing in this package is part of the public interface.
"""
