"""From primitives to kernels and buffers."""
