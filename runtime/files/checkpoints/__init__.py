"""TensorFlow's checkpoint files, and the ops that save and restore them."""
