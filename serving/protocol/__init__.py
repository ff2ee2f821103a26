"""TensorFlow Serving's wire formats: its protobuf messages and its JSON."""
