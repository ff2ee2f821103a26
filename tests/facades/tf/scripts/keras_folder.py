import numpy as np
import tf_keras as keras

model = keras.models.load_model("keras2_folder", compile=False)
images = np.arange(5 * 8 * 8 * 3).reshape(5, 8, 8, 3) % 251
print(model.input_shape, model.output_shape, model.count_params(), [w.shape for w in model.get_weights()])
print(model.predict(images, batch_size=2, verbose=0), model(images[:1], training=False).numpy())
print(model.predict_on_batch(images[:1]), model(images, training=True).shape, model.predict(images[:1], verbose=0))

model = keras.models.load_model("two_heads")
ids, prices = np.array([[1, 2, 3], [8, 0, 0]]), np.array([0.5, 2.0])
print(model.input_shape, model.input_names, model.predict([ids, prices], verbose=0))
print(model.predict({"price": prices, "ids": ids}, verbose=0)[1])
