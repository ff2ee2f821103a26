import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import tag_constants

with tf.io.gfile.GFile("labels.txt") as f:
    labels = [line.strip() for line in f.readlines()]


def load_image(path):
    image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
    return tf.image.resize_with_pad(image, 8, 8)[tf.newaxis, ...]


model = tf.saved_model.load("keras3_export", tags=[tag_constants.SERVING])
image = load_image("photo.png")
probabilities = tf.nn.softmax(model.serve(image))[0]
print(image.shape, probabilities, labels[np.argmax(probabilities)])
print(model.serve(tf.function(load_image)(tf.constant("photo.png"))), len(model.variables))

photo = tf.image.decode_png(tf.io.read_file("photo.png"))
print(photo.shape.as_list(), (photo / 255)[0, 0], tf.image.resize_with_crop_or_pad(photo, 23, 3)[:, 1, 0])
print(tf.image.resize(photo, (2, 2), method=tf.image.ResizeMethod.NEAREST_NEIGHBOR)[..., 0])
audio, rate = tf.audio.decode_wav(tf.io.read_file("sound.wav"), desired_channels=1)
print(tf.squeeze(audio, axis=-1)[:3], rate, tf.io.decode_base64(tf.io.encode_base64("hello")))

example = tf.train.Example()
example.features.feature["age"].float_list.value.append(31)
example.features.feature["tags"].bytes_list.value.extend([b"a", b"b"])
kinds = {
    "age": tf.io.FixedLenFeature([], tf.float32),
    "size": tf.io.FixedLenFeature([2], tf.int64, default_value=[1, 2]),
    "tags": tf.io.VarLenFeature(tf.string),
}
for parsed in (
    tf.io.parse_single_example(example.SerializeToString(), kinds),
    tf.io.parse_example([example.SerializeToString()] * 2, kinds),
):
    print(parsed["age"], parsed["size"], np.array(parsed["tags"].values), np.array(parsed["tags"].indices))

boxes = tf.constant([[[[0, 0, 0.5, 0.5]], [[0, 0, 0.5, 0.6]], [[0.5, 0.5, 1, 1]]]])
print(*tf.image.combined_non_max_suppression(boxes, [[[0.9], [0.8], [0.7]]], 3, 3, iou_threshold=0.5))
try:
    tf.io.read_file("missing.png")
except tf.errors.NotFoundError:
    print("not found")
