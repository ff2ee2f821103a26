"""The parts of `lift-control-flow`."""
