"""tf.data pipelines give TensorFlow's elements and errors, in its order."""

import numpy as np
import pytest

import graphkiln as gk
from support.both_sessions import assert_like_tensorflow, assert_same, outcome

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1, D, X = tf.compat.v1, tf.data.Dataset, tf.data.experimental
STRINGS = [b"", b"a\0", b"\0", b"\xff\xfe", "é".encode(), b"two words"]


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


def ramps(count=6):
    return D.range(count).map(tf.range)


def failing(count=8):
    return D.range(count).map(lambda x: 12 // (x - 3))


def nested(n):
    return D.from_tensors(n).repeat(n % 4)


def counting():
    yield from ((n, [b"x" * n] * n) for n in range(4))


def examples():
    def example(n):
        feature = {
            "n": tf.train.Feature(int64_list={"value": [n]}),
            "words": tf.train.Feature(bytes_list={"value": STRINGS[:n]}),
            "a": tf.train.Feature(float_list={"value": [0.5] * n}),
        }
        return tf.train.Example(features={"feature": feature}).SerializeToString()

    return D.from_tensor_slices(list(map(example, range(5))))


def parsed():
    features = {
        "n": tf.io.FixedLenFeature([], tf.int64),
        "absent": tf.io.FixedLenFeature([2], tf.float32, [1, 2]),
        "words": tf.io.VarLenFeature(tf.string),
        "a": tf.io.RaggedFeature(tf.float32),
    }
    batches = examples().batch(2).apply(X.parse_example_dataset(features))
    return batches.map(lambda x: (x["n"], x["absent"], tf.sparse.to_dense(x["words"]), x["a"].to_tensor()))


def with_options(dataset):
    options = tf.data.Options()
    options.threading.private_threadpool_size = 2
    options.autotune.enabled = False
    return dataset.with_options(options)


SUMMER = X.Reducer(lambda _: np.int64(0), lambda total, x: total + x, lambda total: total * 2)
PIPELINES = {
    "range": lambda: D.zip(D.range(10, -3, -4), D.range(9, output_type=tf.float32), D.counter(3, 2)),
    "zero step": lambda: D.range(1, 5, 0),
    "strings": lambda: D.from_tensor_slices((STRINGS, np.eye(6, 2))).batch(4).unbatch().batch(5),
    "tensors": lambda: D.from_tensors((STRINGS, 2)).repeat(2).concatenate(D.from_tensors((STRINGS[:1], 3))),
    "list": lambda: X.from_list([(1, [2.0]), (3, [4.0, 5.0])]),
    "captures": lambda: (lambda w, n: D.range(4).map(lambda x: w @ w * float(2) + tf.cast(x + n, tf.float32)))(
        tf.eye(2), v1.placeholder_with_default(np.int64(5), [])
    ),
    "parallel map": lambda: with_options(D.range(9).map(lambda x: (x, x * x), tf.data.AUTOTUNE).prefetch(2)),
    "loop in map": lambda: D.range(5).map(
        lambda n: tf.while_loop(lambda i, _: i < n, lambda i, s: (i + 1, s + i), (np.int64(0), n))
    ),
    "filter": lambda: D.range(20).filter(lambda x: tf.equal(x % 3, 1)).take_while(lambda x: x < 14).enumerate(2),
    "take skip shard": lambda: D.range(30).skip(3).shard(4, 1).take(5).concatenate(D.range(4).skip(-1)).take(-1),
    "bad shard": lambda: D.range(3).shard(2, tf.identity(np.int64(2))),
    "empty repeat": lambda: D.range(0).repeat(),
    "batch": lambda: D.range(7).batch(2, drop_remainder=True).batch(2, num_parallel_calls=2),
    "uneven batch": lambda: ramps().batch(2),
    "zero batch": lambda: D.range(3).batch(0),
    "map and batch": lambda: D.range(7).apply(X.map_and_batch(lambda x: [x, -x], 3)),
    "rebatch": lambda: D.range(11).batch(4).rebatch([3, 2]),
    "padded": lambda: (
        ramps()
        .map(lambda x: (x, tf.gather(STRINGS, x), tf.size(x)))
        .padded_batch(4, ([7], [None], []), (np.int64(-1), "p", 0))
    ),
    "padded too small": lambda: ramps().padded_batch(2, [3]),
    "ragged batch": lambda: ramps().ragged_batch(4).map(lambda x: (x.values, x.row_splits)),
    "sparse batch": lambda: ramps().sparse_batch(4, [6]).map(lambda x: (x.indices, x.values, x.dense_shape)),
    "sparse slices": lambda: (
        D.from_tensor_slices(tf.sparse.from_dense([[0, 1], [0, 0], [2, 3]])).batch(2).map(tf.sparse.to_dense)
    ),
    "buckets": lambda: ramps(9).bucket_by_sequence_length(tf.size, [3, 6], [2, 2, 4]),
    "flat map": lambda: D.range(7).flat_map(nested),
    "interleave": lambda: D.range(11).interleave(nested, 3, 2),
    "parallel interleave": lambda: D.range(11).interleave(nested, 3, 2, num_parallel_calls=2),
    "legacy interleave": lambda: D.range(11).apply(X.parallel_interleave(nested, 3, 2)),
    "choose": lambda: D.choose_from_datasets([D.range(2), D.range(10, 15)], D.range(2).repeat(6), False),
    "sample": lambda: D.sample_from_datasets([D.range(5), D.range(10, 15)], [0.3, 0.7], seed=4),
    "window": lambda: D.zip(D.range(9), D.range(9, 18)).window(3, 2, 2).flat_map(lambda *w: D.zip(w).batch(3)),
    "whole windows": lambda: D.range(14).window(2, 5, 2, True).map(lambda w: w.reduce(np.int64(0), tf.add)),
    "group by window": lambda: D.range(11).group_by_window(lambda x: -(x % 3), lambda _, w: w.batch(9), 2),
    "group by reducer": lambda: D.range(11).apply(X.group_by_reducer(lambda x: -(x % 3), SUMMER)),
    "scan": lambda: D.range(6).scan(np.int64(1), lambda s, x: (s * 2 + x, (s, x))).repeat(2),
    "unique": lambda: D.from_tensor_slices(STRINGS * 2).unique(),
    "shuffle": lambda: D.range(12).shuffle(5, seed=7).repeat(2).batch(8),
    "same shuffle": lambda: D.range(6).shuffle(50, seed=-3, reshuffle_each_iteration=False).repeat(2),
    "long shuffle": lambda: D.range(3000).shuffle(700, seed=1 << 40).batch(3000),
    "shuffle and repeat": lambda: D.range(7).apply(X.shuffle_and_repeat(3, 3, seed=2)).batch(5),
    "random": lambda: D.random(5).take(3).repeat(2),
    "rerandom": lambda: D.random(5, rerandomize_each_iteration=True).take(3).repeat(2),
    "cache": lambda: D.range(5).shuffle(5, seed=1).cache().repeat(2),
    "generator": lambda: D.from_generator(
        counting, output_signature=(tf.TensorSpec([], tf.int32), tf.TensorSpec([None], tf.string))
    ).repeat(2),
    "py_func": lambda: D.range(3).map(lambda n: tf.numpy_function(np.arange, [n], tf.int64)).map(tf.reduce_sum),
    "parse": parsed,
    "goes on after an error": failing,
    "error while skipping": lambda: failing(12).skip(5),
    "error while interleaving": lambda: D.range(3).interleave(lambda _: failing(5), 2, 2),
    "random ops": lambda: D.zip(*(D.range(2).map(lambda _: tf.random.uniform([], seed=3)) for _ in "ab")).repeat(2),
    "error in a batch": lambda: failing().batch(2),
    "ignored errors": lambda: failing().ignore_errors().batch(3),
    "cardinality": lambda: D.range(6).filter(lambda x: x < 3).apply(X.assert_cardinality(3)).batch(2),
    "copy to device": lambda: (lambda copy: D.zip(copy(D.range(3)), copy(D.range(5, 9))))(
        lambda d: d.apply(X.copy_to_device("/cpu:0"))
    ),
}
ON_EVERY_TARGET = ("captures", "padded", "window", "scan", "strings")


def draining(dataset, steps=26, passes=1):
    iterator = v1.data.make_initializable_iterator(dataset)
    element, length = iterator.get_next(), dataset.cardinality()

    def scenario(session):
        seen = []
        for _ in range(passes):
            if error := outcome(session, iterator.initializer):
                return [error]
            seen.append(session.run(length))
            for _ in range(steps):
                seen.append(outcome(session, element))
                if isinstance(seen[-1], str) and seen[-1] == "OutOfRangeError":
                    break
        return seen

    return scenario


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline(name):
    targets = ("cpu", "reference", "ptx-sim") if name in ON_EVERY_TARGET else ("cpu",)
    assert_like_tensorflow(draining(PIPELINES[name](), passes=2), targets)


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_steps(seed):
    rng = np.random.default_rng(seed)

    def n(most=4):
        return int(rng.integers(1, most + 1))

    steps = [
        lambda d: d.shuffle(n(9), seed=n()),
        lambda d: d.repeat(n(2)),
        lambda d: d.skip(n()),
        lambda d: d.shard(2, n(2) - 1),
        lambda d: d.batch(n(), n(2) == 1).unbatch(),
        lambda d: d.window(n(), n(), n(3), n(2) == 1).flat_map(lambda w: w),
        lambda d: d.interleave(nested, n(), n(3)),
    ]
    dataset = D.range(15)
    for step in rng.choice(steps, 4):
        dataset = step(dataset)
    assert_like_tensorflow(draining(dataset.batch(1000)), ["reference"])


def test_snappy_records_both_ways(tmp_path):
    from graphkiln._formats.compression import deflated
    from graphkiln._formats.record_streams import framed

    theirs, ours, records = str(tmp_path / "theirs"), tmp_path / "ours", [b"a", b"", b"x" * 300_000]
    with v1.Session() as session:  # TensorFlow cannot read back a record that it wrote past 256 KiB
        session.run(tf.data.experimental.TFRecordWriter(theirs, "SNAPPY").write(D.from_tensor_slices(records[:2])))
    ours.write_bytes(b"".join(deflated(map(framed, records), "SNAPPY")))
    dataset = tf.data.TFRecordDataset([theirs, str(ours)], "SNAPPY")
    assert assert_like_tensorflow(draining(dataset), allow_read=tmp_path)[1:-1] == records[:2] + records


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files(tmp_path, compression):
    from graphkiln._formats.compression import deflated

    records, text = str(tmp_path / "a.records"), tmp_path / "a.txt"
    with tf.io.TFRecordWriter(records, compression) as writer:
        for record in [*STRINGS, b"x" * 300_000]:
            writer.write(record)
    text.write_bytes(b"".join(deflated([b"a\r\n\n\xffb\0\rc\nlast"], compression)))
    for dataset in (
        tf.data.TFRecordDataset([records, records], compression),
        tf.data.TFRecordDataset(
            D.list_files(str(tmp_path / "*.rec*"), shuffle=False), compression, num_parallel_reads=2
        ),
        tf.data.TextLineDataset([str(text)] * 2, compression),
        tf.data.FixedLengthRecordDataset(str(text), 3, 1, 1, compression_type=compression),
    ):
        assert len(assert_like_tensorflow(draining(dataset), allow_read=tmp_path)) > 4


@pytest.mark.parametrize("options", [{}, {"select_cols": [0, 2]}, {"exclude_cols": [1]}, {"use_quote_delim": False}])
def test_csv_files(tmp_path, options):
    (path := tmp_path / "a.csv").write_bytes(b'n,x,s\r\n1,2.5,"a,""b""\r\nc"\r\n,NA,\xff\nbad,1,\r4,5\n\n6,7,last')
    defaults = [[-1], [0.5], ["none"]][:: 2 if "cols" in str(options) else 1]
    assert_like_tensorflow(
        draining(X.CsvDataset(str(path), defaults, header=True, na_value="NA", **options)), allow_read=tmp_path
    )


def test_a_table_is_filled_from_a_dataset_and_used_in_another():
    table = X.index_table_from_dataset(D.from_tensor_slices(STRINGS), num_oov_buckets=2)
    drain = draining(D.from_tensor_slices([b"a\0", b"other", b""]).map(table.lookup))
    fill = v1.tables_initializer()
    assert_like_tensorflow(lambda session: [session.run(fill), drain(session)])


def test_tensorflow_reads_our_records_and_caches(tmp_path):
    records, cache = str(tmp_path / "out"), str(tmp_path / "cache")
    write = X.TFRecordWriter(records, "GZIP").write(D.from_tensor_slices(STRINGS))
    fill = draining(D.range(12).map(lambda x: (x, tf.range(x))).cache(cache))
    with gk.Session(allow_write=tmp_path) as session:
        session.run(write)
        written = fill(session)
    assert (
        assert_like_tensorflow(draining(tf.data.TFRecordDataset(records, "GZIP")), allow_read=tmp_path)[1:-1] == STRINGS
    )
    others = D.range(5, 17).map(lambda x: (x, tf.range(x))).cache(cache)
    assert_same(assert_like_tensorflow(draining(others), allow_read=tmp_path), written)


def test_a_snapshot_is_read_by_shard(tmp_path):
    dataset = D.range(7).snapshot(
        str(tmp_path), shard_func=lambda x: x % 3, reader_func=lambda d: d.flat_map(lambda x: x)
    )
    assert_like_tensorflow(draining(dataset, passes=2))


def test_string_handles_choose_an_iterator():
    handle = v1.placeholder(tf.string, [])
    element = v1.data.Iterator.from_string_handle(handle, tf.int64, []).get_next()
    sources = [
        v1.data.make_one_shot_iterator(d) for d in (D.range(3), D.range(10, 20).map(tf.negative), D.from_tensors(1.0))
    ]
    handles = [source.string_handle() for source in sources]

    def scenario(session):
        first, second, floats = session.run(handles)
        return [outcome(session, element, {handle: h}) for h in [first, second] * 4 + [floats, b"nonsense"]]

    assert_like_tensorflow(scenario, ("cpu", "reference"))


def test_an_iterator_takes_other_datasets_and_feeds():
    iterator, limit = v1.data.Iterator.from_structure(tf.int64, []), v1.placeholder(tf.int64, [])
    starts = [iterator.make_initializer(d) for d in (D.range(limit), D.range(3).map(lambda x: x * limit))]
    element = iterator.get_next()

    def scenario(session):
        seen = [outcome(session, element)]
        for start in starts:
            session.run(start, {limit: 2})
            seen += [outcome(session, element) for _ in range(4)]
        return seen

    assert assert_like_tensorflow(scenario)[0] == "FailedPreconditionError"


def test_a_multi_device_iterator_deals_in_turn():
    from tensorflow.python.data.ops.multi_device_iterator_ops import MultiDeviceIterator

    iterator = MultiDeviceIterator(D.range(5), ["/cpu:0", "/cpu:1"], max_buffer_size=4)
    first, second = iterator.get_next()

    def scenario(session):
        session.run(iterator.initializer)
        return [outcome(session, x) for x in (second, first, first, second, first, second)]

    assert_like_tensorflow(scenario)


def test_a_function_owns_a_multi_device_iterator():
    from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

    @tf.function
    def program():
        iterator = OwnedMultiDeviceIterator(D.range(9), ["/cpu:0", "/cpu:1"])
        return iterator.get_next(), iterator.get_next()

    results = program()
    assert_like_tensorflow(lambda session: [session.run(results), session.run(results)])


def test_a_function_sees_and_changes_variables():
    scale, calls = tf.Variable([1.0, 2.0]), tf.Variable(0)

    def scaled(x):
        calls.assign_add(1)
        return scale * tf.cast(x, tf.float32)

    iterator = v1.data.make_initializable_iterator(D.range(1, 9).map(scaled))
    element, start, double = iterator.get_next(), v1.global_variables_initializer(), scale.assign(scale * 2)
    with tf.control_dependencies([element]):
        count = calls.read_value()
    with gk.Session() as session:
        session.run([start, iterator.initializer])
        seen = [session.run(x) for x in (element, double, element, count)]
    assert_same(seen, [np.float32([1, 2]), np.float32([2, 4]), np.float32([4, 8]), np.int32(3)])
    model = gk.compile(v1.get_default_graph(), [], [element.name, count.name], init=[start, iterator.initializer])
    assert_same([model(), model()], [np.float32([1, 2]), np.int32(1), np.float32([2, 4]), np.int32(2)])


def test_loops_over_datasets_in_a_function():
    @tf.function
    def program(n):
        kept, total = tf.TensorArray(tf.int64, 0, dynamic_size=True), np.int64(0)
        for batch in D.range(n).batch(2):
            kept = kept.write(kept.size(), tf.reduce_sum(batch))
        for x in D.range(n).shuffle(9, seed=1):
            if x > 4:
                break
            kept, total = kept.write(kept.size(), x), total + x
        iterator = iter(D.range(n).map(lambda x: (x, "s")))
        for x, _ in iterator:
            total += x * 10
        last = iterator.get_next_as_optional().has_value()
        return kept.stack(), total, last, D.range(n).batch(99).get_single_element()

    n = v1.placeholder(tf.int64, [])
    results = program(n)
    assert_like_tensorflow(lambda s: [outcome(s, results, {n: k}) for k in (7, 1, 0)], ("cpu", "reference", "ptx-sim"))


def test_shapes_are_inferred():
    iterator = v1.data.make_one_shot_iterator(D.from_tensor_slices((np.eye(3), STRINGS[:3])).batch(2))
    names = [x.name for x in iterator.get_next()]
    text = gk.import_graphdef(v1.get_default_graph().as_graph_def(), output_names=names)
    assert "-> (tensor<?x3xf64>, tensor<?x!tf_type.string>)" in text
