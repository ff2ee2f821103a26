"""The passes that choose the CPU's algorithms."""
