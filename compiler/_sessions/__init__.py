"""`graphkiln.Session`, and what it takes to stand in for TensorFlow's."""
