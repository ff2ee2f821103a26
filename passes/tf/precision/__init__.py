"""The parts of `auto-mixed-precision`."""
