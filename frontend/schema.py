from graphkiln.dialects.tf.schema import *  # noqa: F403
