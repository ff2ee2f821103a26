"""How TensorFlow's ops become primitives. The lowerings themselves are in `ops/`."""
