"""The parts of `quantize`."""
