"""Lists, TensorArrays and optionals."""
