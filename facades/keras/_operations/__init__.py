"""The nodes of a model that are calls of functions: Keras 3's `keras.ops`, and TensorFlow's in Keras 2."""
