import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras.models import load_model

photo = tf.image.decode_png(tf.io.read_file("photo.png"), channels=3)
batch = tf.expand_dims(tf.image.resize(photo, [8, 8]), 0)

model = tf.keras.models.load_model("classifier.keras")
predictions = model.predict(batch, verbose=0)
score = tf.nn.softmax(predictions[0])
print(model.input_shape, np.argmax(score), f"{100 * np.max(score):.2f}")
print(model(batch, training=False).numpy())

model = load_model("classifier.h5", compile=False)
print(model.predict(np.ones((3, 8, 8, 3)), batch_size=2, verbose=0))
print(keras.layers.TFSMLayer("keras3_export", call_endpoint="serve")(batch))
