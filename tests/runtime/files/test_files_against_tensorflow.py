"""Savers, summaries, files and queues in TensorFlow 1 programs."""

import os

import numpy as np
import pytest

import graphkiln as gk
from support.both_sessions import assert_like_tensorflow, assert_same, outcome, tensorflow_session

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
STRINGS = [b"", b"a\0", b"\xff" * 200]


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("sharded", "version"), [(False, 2), (True, 2), (False, 1), (True, 1)])
@pytest.mark.parametrize("we_write", [True, False])
def test_each_restores_what_the_other_saved(tmp_path, sharded, version, we_write):
    values = [np.float32(2.5), np.arange(6).reshape(2, 3), STRINGS, np.zeros((0, 2)), [True, False], np.float16([1, 2])]
    variables = [v1.Variable(value, use_resource=bool(i % 2)) for i, value in enumerate(values)]
    with tf.device("/cpu:1"):
        variables += v1.get_variable(
            "parts", [5, 2], initializer=v1.random_uniform_initializer(seed=1), partitioner=v1.fixed_size_partitioner(2)
        )
    saver, start = v1.train.Saver(sharded=sharded, write_version=version), v1.global_variables_initializer()
    sessions = [lambda: gk.Session(allow_write=tmp_path), tensorflow_session]
    writer, reader = sessions if we_write else sessions[::-1]
    with writer() as session:
        session.run(start)
        expected = session.run(variables)
        path = saver.save(session, str(tmp_path / "model"), global_step=3)
    assert not [name for name in os.listdir(tmp_path) if "temp" in name or name.startswith(".")]
    with reader() as session:
        saver.restore(session, path)
        assert_same(session.run(variables), expected)
    if version == 2:
        assert_same(tf.train.load_variable(path, "parts"), np.concatenate(expected[-2:]))


@pytest.mark.parametrize(("name", "value", "kind"), [("other", 1.0, "NotFoundError"), ("v", 1, "InvalidArgumentError")])
def test_a_saver_explains_a_checkpoint_that_does_not_fit(tmp_path, name, value, kind):
    saved, wanted = v1.Variable(2.0), v1.Variable(value)
    with gk.Session(allow_write=tmp_path) as session:
        session.run(saved.initializer)
        path = v1.train.Saver({"v": saved}).save(session, str(tmp_path / "model"))
        with pytest.raises(getattr(tf.errors, kind), match="Restoring from checkpoint failed") as caught:
            v1.train.Saver({name: wanted}).restore(session, path)
    assert isinstance(caught.value, getattr(gk.errors, kind))


@pytest.mark.filterwarnings("ignore")
def test_tensorflow_freezes_the_variables_of_a_session():
    x, weight = v1.placeholder(tf.float32, [], "x"), v1.Variable(2.0)
    tf.multiply(x, weight, "y")
    with gk.Session() as session:
        session.run(weight.assign(5.0))
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    assert gk.compile(frozen, outputs=["y"])(3.0) == 15


def test_a_checkpoint_of_many_tensors_and_its_errors(tmp_path):
    prefix, names = str(tmp_path / "c"), [f"{'n' * 900}{i}" for i in range(700)]
    from graphkiln.runtime.files.checkpoints.writing import write_checkpoint

    write_checkpoint(prefix, {name: np.full((4, 2), i, np.int32) for i, name in enumerate(names)})
    reads = [
        tf.raw_ops.RestoreV2(prefix=path, tensor_names=[name], shape_and_slices=[spec], dtypes=[dtype])
        for path, name, spec, dtype in [
            *((prefix, names[i], "", tf.int32) for i in (0, 333, 699)),
            (prefix, names[5], "4 2 1,2:-", tf.int32),
            (prefix, names[5], "5 2 1,2:-", tf.int32),
            (prefix, names[5], "", tf.float32),
            (prefix, "absent", "", tf.int32),
            (prefix + "x", "absent", "", tf.int32),
        ]
    ]
    assert_like_tensorflow(lambda s: [outcome(s, read) for read in reads], ["reference"], allow_read=tmp_path)


def test_a_saver_needs_permission(tmp_path):
    variable = tf.Variable(1.0)
    with gk.Session(allow_read=tmp_path) as session:
        session.run(variable.initializer)
        with pytest.raises(tf.errors.PermissionDeniedError, match="allow_write"):
            v1.train.Saver().save(session, str(tmp_path / "model"))
    assert not os.listdir(tmp_path)


def test_summaries_have_the_same_bytes():
    x = v1.placeholder(tf.float64)
    scalar, histogram = v1.summary.scalar("mean", tf.reduce_max(x)), v1.summary.histogram("all", x)
    fetches = [
        scalar,
        histogram,
        v1.summary.merge_all(),
        v1.summary.merge([scalar, scalar]),
        v1.summary.text("t", tf.constant(STRINGS)),
    ]
    feeds = [np.random.default_rng(0).normal(size=(30, 7)), [0, 1e-12, -1e30, 1e300], [], [np.nan], [0.0]]
    assert_like_tensorflow(lambda s: [outcome(s, f, {x: feed}) for f in fetches for feed in feeds], ["reference"])


def test_writing_and_listing_files(tmp_path):
    write = [tf.io.write_file(str(tmp_path / name), STRINGS[1]) for name in ("b/x1", "a/x2", "a/.y", "a/[z]")]
    patterns = ["*/x?", "a/*", "?", "a/x[0-1]", "a/x[^1]", "a/\\[z\\]", "none/*", "a/x2"]
    lists = [tf.io.matching_files(f"{tmp_path}/{pattern}") for pattern in patterns]
    with gk.Session(allow_write=tmp_path) as session:
        session.run(write)
    assert (tmp_path / "b/x1").read_bytes() == STRINGS[1]
    assert_like_tensorflow(lambda session: session.run(lists), allow_read=tmp_path)


def test_a_shuffle_queue_has_the_same_order():
    queue = tf.queue.RandomShuffleQueue(50, 4, [tf.int32, tf.string], [[], []], seed=9)
    fill = queue.enqueue_many([tf.range(21), STRINGS * 7])
    steps = [fill, queue.dequeue(), queue.dequeue_many(9), queue.size(), queue.close(), *[queue.dequeue_up_to(7)] * 3]
    assert_like_tensorflow(lambda s: [outcome(s, step) for step in steps], ("cpu", "reference", "ptx-sim"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: v1.TextLineReader(1),
        v1.TFRecordReader,
        lambda: v1.FixedLengthRecordReader(70, 2, 3, 90),
        v1.WholeFileReader,
        v1.IdentityReader,
    ],
)
def test_a_reader_takes_its_files_from_a_queue(tmp_path, make):
    with tf.io.TFRecordWriter(path := str(tmp_path / "file")) as writer:
        for record in STRINGS:
            writer.write(record + b"\n")
    names, reader = tf.queue.FIFOQueue(9, tf.string), make()
    steps = [names.enqueue_many([[path] * 3]), names.close(), reader.read(names), reader.num_records_produced()]
    steps += [reader.read_up_to(names, 2), reader.num_work_units_completed()] * 7
    assert_like_tensorflow(lambda s: [outcome(s, step) for step in steps], allow_read=tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_queue_runners_feed_a_training_loop():
    (row,) = v1.train.slice_input_producer([np.arange(20).reshape(10, 2)], num_epochs=2, seed=3)
    batch, start = v1.train.batch([row], 3, allow_smaller_final_batch=True), v1.local_variables_initializer()

    def scenario(session):
        session.run(start)
        coordinator, seen = tf.train.Coordinator(), []
        threads = v1.train.start_queue_runners(session, coordinator)
        try:
            while True:
                seen.append(session.run(batch))
        except tf.errors.OutOfRangeError:
            coordinator.request_stop()
        coordinator.join(threads)
        return seen

    assert len(assert_like_tensorflow(scenario)) == 7


@pytest.mark.parametrize("by_rows", [False, True])
def test_sparse_tensors_go_through_a_queue(by_rows):
    words = tf.SparseTensor([[0, 1], [2, 0], [2, 3]], STRINGS, [3, 4])
    batch = v1.train.batch([words], 2, enqueue_many=by_rows, capacity=9)
    (runner,) = v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS)
    steps = [*runner.enqueue_ops * 2, [batch.indices, batch.values, batch.dense_shape]]
    steps.append(tf.raw_ops.TakeManySparseFromTensorsMap(sparse_handles=[9], dtype=tf.string, shared_name="none"))
    found = assert_like_tensorflow(lambda s: [outcome(s, step) for step in steps][2:], targets=["reference"])
    assert found[1] == "InvalidArgumentError"


def test_print_shows_its_data_and_passes_its_input_on(capsys):
    x = v1.placeholder(tf.int32, [None])
    y = v1.Print(x, [x, "a"], "x: ", first_n=1, summarize=2)
    with gk.Session(target="reference") as session:
        assert [session.run(y, {x: [1, 2, 3]}).tolist() for _ in range(2)] == [[1, 2, 3]] * 2
    assert [line for line in capsys.readouterr().err.splitlines() if line.startswith("x: ")] == ["x: [1 2...][a]"]
