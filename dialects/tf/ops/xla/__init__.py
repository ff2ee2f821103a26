"""The ops of XLA, which JAX and `jit_compile` graphs use."""
