"""tf.data: datasets as Python iterators around compiled functions."""
