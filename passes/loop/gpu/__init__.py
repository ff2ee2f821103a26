"""The passes that choose the GPU's algorithms."""
