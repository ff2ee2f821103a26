import tensorflow as tf

tf.compat.v1.disable_eager_execution()
tf.compat.v1.reset_default_graph()
rows = [[1.0, 2.0, 3.0]]

sess = tf.compat.v1.Session()
saver = tf.compat.v1.train.import_meta_graph("checkpoints/model.ckpt-5.meta", clear_devices=True)
sess.run(tf.compat.v1.global_variables_initializer())
print(sess.run("logits:0", {"x:0": rows}))
saver.restore(sess, tf.train.latest_checkpoint("checkpoints"))
print(tf.train.get_checkpoint_state("checkpoints").model_checkpoint_path, tf.train.latest_checkpoint("."))
graph = tf.compat.v1.get_default_graph()
x, keep = graph.get_tensor_by_name("x:0"), graph.get_tensor_by_name("keep_prob:0")
logits = tf.compat.v1.get_collection("outputs")[0]
print(sess.run({"p": tf.nn.softmax(logits)}, feed_dict={x: rows, keep: 0.5}))
sess.run(graph.get_operation_by_name("step"), {x: rows})
for variable in tf.compat.v1.trainable_variables():
    print(variable.name, variable.shape.as_list(), sess.run(variable))
tf.compat.v1.train.Saver().restore(sess, "checkpoints/model.ckpt-5")
print(sess.run(logits, {x: rows}))
sess.close()

with tf.compat.v1.Session(graph=tf.Graph()) as sess:
    meta = tf.compat.v1.saved_model.loader.load(sess, [tf.compat.v1.saved_model.tag_constants.SERVING], "v1_export")
    signature = meta.signature_def[tf.compat.v1.saved_model.signature_constants.DEFAULT_SERVING_SIGNATURE_DEF_KEY]
    print(sess.run(signature.outputs["output"].name, {signature.inputs["input"].name: rows}))

with tf.compat.v1.Session(graph=tf.Graph()) as sess:
    signature = tf.compat.v1.saved_model.load(sess, ["serve"], "scorer").signature_def["serving_default"]
    print(sess.run(signature.outputs["scores"].name, {signature.inputs["features"].name: rows}))
