from graphkiln.dialects.tf.tensors import *  # noqa: F403
