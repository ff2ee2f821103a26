"""What a compiled model needs while it runs.

Private: nothing in this package is part of the public interface.
"""
