"""The parts of `apply-transforms`. Private."""
