import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
tf.logging.set_verbosity(tf.logging.ERROR)
tf.reset_default_graph()


def read_image(path):
    image = tf.image.decode_png(tf.read_file(path, "reader"), channels=3, name="png")
    resized = tf.image.resize_bilinear(tf.expand_dims(tf.cast(image, tf.float32), 0), [16, 16])
    with tf.Session() as sess:
        print(sess.run(tf.image.resize(image, [2, 2]))[..., 0])
        return sess.run(tf.divide(tf.subtract(resized, [0]), [255]))[..., :1]


graph_def = tf.GraphDef()
with tf.gfile.FastGFile("shapes.pb", "rb") as f:
    graph_def.ParseFromString(f.read())
graph = tf.Graph()
with graph.as_default():
    tf.import_graph_def(graph_def)
for op in graph.get_operations():
    print(op.name, op.type, [x.name for x in op.inputs], [(y.shape.as_list(), y.dtype.name) for y in op.values()])

config = tf.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0}, intra_op_parallelism_threads=1)
config.gpu_options.allow_growth = True
labels = [line.rstrip() for line in tf.gfile.GFile("labels.txt")]
image, drawings = read_image("photo.png"), np.load("drawings.npy")[:3]
with tf.Session(graph=graph, config=config) as sess:
    source = graph.get_operation_by_name("import/drawings").outputs[0]
    output = sess.graph.get_tensor_by_name("import/probabilities:0")
    results = np.squeeze(sess.run(output, {source: image}))
    print([(labels[i], round(float(results[i]), 4)) for i in results.argsort()[::-1][:2]])
    best = tf.argmax(output, 1, name="best")
    print(best.name, best.eval({"import/drawings:0": drawings}), sess.run((1 - output)[0, :2], {source: drawings}))
    try:
        sess.run(output)
    except tf.errors.InvalidArgumentError:
        print("not fed")

with tf.Graph().as_default():
    pixels = tf.placeholder(tf.uint8, [None, 16, 16], name="pixels")
    scaled = tf.cast(pixels, tf.float32)[..., None] / 255.0
    [first] = tf.import_graph_def(graph_def, {"drawings": scaled}, ["probabilities:0"], name="")
    [second] = tf.import_graph_def(graph_def, {"drawings:0": 1 - scaled}, ["probabilities:0"], name="")
    sess = tf.Session(config=tf.ConfigProto(gpu_options=tf.GPUOptions(per_process_gpu_memory_fraction=0.3)))
    sess.run(tf.global_variables_initializer())
    print(first.name, second.name, first.get_shape().as_list())
    print(
        [x.round(4) for x in sess.run([first, second], feed_dict={pixels: np.uint8(drawings[:1, ..., 0] > 0.5) * 255})]
    )
    sess.close()
