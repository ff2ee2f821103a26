"""What callers hand to a model or a session: feeds, fetches, and TensorFlow's own objects."""
