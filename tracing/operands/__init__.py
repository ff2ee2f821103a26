"""What traced tensors, variables and the tensors in a `py_function` share."""
