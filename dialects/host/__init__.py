"""What the compiler knows about each call into Python. The handlers are in `runtime/host/`.

Private: nothing in this package is part of the public interface.
"""
