"""TensorFlow 1 programs, run as they are with only the Session swapped."""

import numpy as np
import pytest

import graphkiln as gk

pytestmark = pytest.mark.oracle


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow").compat.v1


def on_both(tf, program):
    results = []
    for session_class in (tf.Session, gk.Session):
        with tf.Graph().as_default():
            results.append(program(session_class))
    return results


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("optimizer", ["GradientDescent", "Momentum", "Adam"])
def test_a_training_loop(tf, use_resource, optimizer):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(16, 3)), rng.normal(size=(16, 2))

    def program(session_class):
        x, wanted = tf.placeholder(tf.float32, [16, 3]), tf.placeholder(tf.float32, [16, 2])
        w = tf.Variable(np.ones((3, 2), np.float32), use_resource=use_resource)
        step = tf.Variable(0, trainable=False, use_resource=use_resource)
        loss = tf.reduce_mean(tf.square(tf.matmul(x, w) - wanted))
        arguments = (0.1, 0.9) if optimizer == "Momentum" else (0.1,)
        train = getattr(tf.train, f"{optimizer}Optimizer")(*arguments).minimize(loss, step)
        with session_class() as session:
            session.run(tf.global_variables_initializer())
            losses = []
            for _ in range(20):
                losses.append(session.run(loss, {x: features, wanted: targets}))
                assert session.run(train, feed_dict={x: features, wanted: targets}) is None or use_resource
            return [*losses, *session.run(w).ravel(), step.eval()]

    expected, found = on_both(tf, program)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_with_block_sets_the_default_graph_and_session(tf):
    def program(session_class):
        with session_class(graph=tf.Graph()) as session:
            v = tf.Variable([1.0, 2.0])
            v.initializer.run()
            v.load([3.0, 4.0])
            x = tf.placeholder(tf.float32)
            y = v * x
            assert y.graph is session.graph
            return y.eval({x: 2}).tolist(), session.run(tf.constant("text")), session.run(y.op, {x: 1})

    expected, found = on_both(tf, program)
    assert found == expected == ([6, 8], b"text", None)


def test_the_programs_own_callbacks_need_no_binding(tf):
    def program(session_class):
        x = tf.placeholder(tf.float32, [None])
        doubled = tf.py_func(lambda a: a * 2, [x], tf.float32)
        total = tf.py_function(lambda a: tf.reduce_sum(a) + len(a.numpy()), [doubled], tf.float32)
        with session_class() as session:
            return session.run(total, {x: [1, 2]})

    assert on_both(tf, program) == [8, 8]


def test_gradients_through_a_py_function(tf):
    def program(session_class):
        x, unused = tf.placeholder(tf.float32, [2]), tf.constant(1.0)
        square, sine = tf.py_function(lambda a, _: [a * a, tf.sin(a)], [x, unused], [tf.float32] * 2)
        cube = tf.py_function(lambda a, b: a * b, [square, x], tf.float32)
        with session_class() as session:
            slopes = [tf.gradients(cube, [x, unused]), tf.gradients(sine, x)]
            return [np.hstack(session.run(slope, {x: xs})).tolist() for slope in slopes for xs in ([1, 2], [0, 0])]

    expected, found = on_both(tf, program)
    assert found == expected and found[0] == [3, 12, 0]


def test_a_py_function_may_not_return_a_variable(tf):
    def program(session_class):
        y = tf.py_function(lambda: tf.Variable(0.0, use_resource=True), [], tf.float32)
        with session_class() as session, pytest.raises(tf.errors.UnknownError, match="return a variable"):
            session.run(y)

    on_both(tf, program)


def test_indexed_slices_and_sparse_values_are_tuples(tf):
    def program(session_class):
        table, ids = tf.constant([[1.0, 2], [3, 4], [5, 6]]), tf.placeholder(tf.int32, [None])
        (slope,) = tf.gradients(tf.square(tf.gather(table, ids)), table)
        shapeless = tf.IndexedSlices(tf.placeholder(tf.float32), tf.placeholder(tf.int32))
        shaped = tf.IndexedSlices(shapeless.values, shapeless.indices, tf.placeholder(tf.int32, [2]))
        with session_class() as session:
            found, sparse = session.run([slope, tf.sparse.from_dense(ids)], {ids: [2, 0]})
            echo = session.run({"x": shapeless}, {shapeless: found})["x"]
            dense = session.run(tf.convert_to_tensor(shaped), {shaped: tuple(found)})
        parts = [*found, *echo, dense, *sparse, sparse[1], len(sparse)]
        return type(found), [np.asarray(part).tolist() for part in parts]

    expected, found = on_both(tf, program)
    assert found == expected


def test_the_batch_function_decorator(tf):
    def program(session_class):
        w = tf.get_variable("w", initializer=[2.0, 3.0], use_resource=True)

        @tf.nondifferentiable_batch_function(1, 10, 1000, allowed_batch_sizes=[4, 10])
        def scaled(rows):
            return rows * w

        inputs = [tf.placeholder(tf.float32, [None, 2]) for _ in range(3)]
        outputs = [scaled(x) for x in inputs]
        with session_class() as session:
            session.run(w.initializer)
            return [y.tolist() for y in session.run(outputs, {x: [[i, i]] for i, x in enumerate(inputs)})]

    expected, found = on_both(tf, program)
    assert found == expected


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_in_dataflow_loops_and_conditionals(tf, use_resource):
    def program(session_class):
        start = tf.Variable(1.0, use_resource=use_resource)
        first = start.initial_value if use_resource else start.initialized_value()
        total = tf.Variable(first * 10, use_resource=use_resource)
        flag = tf.placeholder(tf.bool, [])
        chosen = tf.cond(flag, lambda: tf.identity(total.assign_add(start)), lambda: -total)

        def body(i):
            with tf.control_dependencies([total.assign_add(i * start)]):
                return i + 1

        count = tf.while_loop(lambda i: i < 4, body, [start], parallel_iterations=1)
        with session_class() as session:
            session.run(total.initializer)
            session.run(start.initializer)
            return [session.run(chosen, {flag: f}) for f in (True, False)] + [count.eval(), total.eval(), start.eval()]

    tf.disable_control_flow_v2()
    try:
        expected, found = on_both(tf, program)
    finally:
        tf.enable_control_flow_v2()
    assert found == expected == [11, -11, 4, 17, 1]


def test_a_loop_sees_its_own_updates_of_a_reference(tf):
    def program(session_class):
        v = tf.Variable([1.0], use_resource=False)

        def body(i, total):
            with tf.control_dependencies([v.assign_add([i])]):
                total += v
            with tf.control_dependencies([total]):
                return i + 1, total

        _, total = tf.while_loop(lambda i, _: i < 4, body, [1.0, tf.zeros(1)], parallel_iterations=1)
        with session_class() as session:
            session.run(v.initializer)
            return session.run(total).tolist()

    tf.disable_control_flow_v2()
    try:
        assert on_both(tf, program) == [[2 + 4 + 7]] * 2
    finally:
        tf.enable_control_flow_v2()
