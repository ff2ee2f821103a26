"""The parts of `raise-to-tf`. Private."""
