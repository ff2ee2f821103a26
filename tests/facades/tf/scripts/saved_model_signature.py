import numpy as np
import tensorflow as tf

tf.get_logger().setLevel("ERROR")
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
print(tf.config.list_physical_devices("CPU"), tf.__version__.split(".")[0])

model = tf.saved_model.load("scorer", tags=[tf.saved_model.SERVING])
print(list(model.signatures.keys()))
infer = model.signatures["serving_default"]
spec = infer.structured_input_signature[1]["features"]
print(spec.name, spec.shape.as_list(), spec.dtype, spec.dtype.as_numpy_dtype, sorted(infer.structured_outputs))
print(infer.inputs[0].shape, infer.output_shapes["scores"], infer.output_dtypes["calls"] == tf.int32)

batch = np.arange(6, dtype=spec.dtype.as_numpy_dtype).reshape(2, 3) / 4
with tf.device("/CPU:0"):
    result = infer(tf.constant(batch))
print(result["scores"], result["calls"].numpy())
scores = infer(features=tf.convert_to_tensor(batch, dtype=tf.float32))["scores"]
best = tf.argmax(scores, axis=-1)
print(best, int(best[0]), f"{scores[0][1]:.3f}", scores[1, 0].numpy(), (scores * 100).dtype == tf.float32)
values, indices = tf.math.top_k(scores[0], k=2)
for value, index in zip(values, indices):
    print(["no", "yes"][index], float(value))
try:
    infer(wrong=batch)
except TypeError:
    print("refused")

old = tf.saved_model.load("v1_export")
print(old.signatures["serving_default"](input=tf.ones([1, 3]))["output"].numpy())
print(old.prune("x:0", ["logits:0"])(tf.ones([1, 3])), old.variables[-1].name, old.variables[-1].numpy())
