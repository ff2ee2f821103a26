"""Graphs on strings, tables, images, and sparse and ragged tensors, as TensorFlow's own API builds them."""

import io
import itertools
import os
import struct
import zlib

import numpy as np
import pytest

import graphkiln as gk
from support.op_draws.compare import assert_close
from support.op_draws.records import feature, feature_map, field
from support.shapes import compare_shapes

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

TARGETS = os.environ.get("GRAPHKILN_TEST_TARGETS", "reference,cpu").split(",")
LINES = np.array([b"the cat  sat", b"", b"on\0 the \xff mat", "caf\u00e9 cat".encode(), b"cat"], object)
WORDS = [b"the", b"cat", b"", b"on\0", b"\xff"]


def answers(graph, fetches, feeds, init=()):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=graph, config=config) as session:
        session.run(list(init))
        return [np.asarray(x, object if isinstance(x, bytes) else None) for x in session.run(fetches, feeds)]


def agree(build, *arrays, targets=TARGETS, shapes=True, **options):
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(tf.as_dtype(x.dtype), [None] * x.ndim) for x in arrays]
        results = tf.nest.flatten(build(*inputs), expand_composites=True)
        init = [v1.tables_initializer().name, v1.global_variables_initializer().name]
    feeds, outputs = {x.name: array for x, array in zip(inputs, arrays)}, [x.name for x in results]
    want = answers(graph, outputs, feeds, init)
    for target in targets:
        got = gk.compile(graph, list(feeds), outputs, init=init, target=target, **options).run(feeds)
        for ours, theirs in zip(got, want, strict=True):
            assert_close(ours, theirs)
    assert not (shapes and compare_shapes(graph, {name: x.shape for name, x in zip(outputs, want)})[0])


def vocabulary(keys=WORDS, values=None, default=-1):
    values = tf.range(len(keys), dtype=tf.int64) if values is None else values
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def string_arithmetic(x):
    distinct = tf.unique_with_counts(tf.strings.split(x).values)
    return x + b"!", x[:, None] + x, tf.equal(x[:, None], x), tf.not_equal(b"cat", x), distinct, v1.setdiff1d(x, WORDS)


def strings_in_lists(x):
    unwritten = tf.TensorArray(tf.string, 3, element_shape=[]).write(1, x[0]).stack()
    return tf.map_fn(tf.strings.upper, x), tf.map_fn(lambda line: tf.stack([line, line]), x), unwritten


def text_to_embeddings(x):
    table = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(WORDS, np.arange(5)), 3)
    ids = table.lookup(tf.strings.split(x).to_sparse())
    weights = tf.constant(np.arange(24, dtype=np.float32).reshape(8, 3))
    looked_up = [tf.nn.safe_embedding_lookup_sparse(weights, ids, combiner=how) for how in ("sum", "mean", "sqrtn")]
    scaled = tf.nn.embedding_lookup_sparse(weights, ids, ids.with_values(tf.cast(ids.values, tf.float32)), "sum")
    return looked_up, scaled, tf.convert_to_tensor(tf.gradients(looked_up[1] ** 2, weights)[0])


def integer_tables(x):
    keys = tf.cast(tf.strings.length(x), tf.int64) - 1
    spread = vocabulary(np.array([11, -1, 2**62, 2]), np.float32([1, 2, 3, 4]), 0.5)
    consecutive, names = vocabulary(np.array([3, 2, 1])), vocabulary(np.array([2, 11]), [b"two", b"\0"], b"?")
    extremes = tf.concat([keys, [-(2**63), 2**63 - 1]], 0)
    return spread.lookup(extremes), consecutive.lookup(extremes), names.lookup(keys[:, None]), spread.size()


def lookups_in_control_flow(x):
    table = vocabulary()
    count = tf.function(lambda line: tf.reduce_sum(table.lookup(tf.strings.split(line))))
    return tf.map_fn(count, x, fn_output_signature=tf.int64), tf.cond(tf.size(x) > 1, lambda: count(x[0]), table.size)


def counting_in_a_loop(x):
    counts, words = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0), tf.strings.split(x).values

    def step(i):
        with tf.control_dependencies([counts.insert(words[i], counts.lookup(words[i]) + 1)]):
            return [i + 1]

    with tf.control_dependencies(tf.while_loop(lambda i: i < tf.size(words), step, [0], parallel_iterations=1)):
        removal = counts.remove(tf.constant([b"the", b"absent"]))
    with tf.control_dependencies([removal]):
        return counts.lookup(words), counts.size(), tf.sort(tf.reshape(counts.export()[1], [-1]))


def tables_of_vectors(x):
    rows, results = tf.cast(tf.stack([tf.strings.length(x)] * 2, 1), tf.float32), []
    for anonymous in (False, True):
        table = tf.lookup.experimental.MutableHashTable(
            tf.string, tf.float32, [1, 2], experimental_is_anonymous=anonymous
        )
        with tf.control_dependencies([table.insert(x[:3], rows[:3])]):
            results += [table.lookup(x), table.lookup(x, dynamic_default_values=-rows)]
    return results


def dense_tables_export_their_buckets(x):
    lengths, results = tf.cast(tf.strings.length(x), tf.int64), []
    for keys, empty, deleted in (
        (x, b"e", b"d"),
        (lengths * 16, -1, -2),
        (tf.stack([lengths] * 2, 1), [-1, 0], [-2, 0]),
    ):
        table = tf.lookup.experimental.DenseHashTable(keys.dtype, tf.int64, -7, empty, deleted, initial_num_buckets=4)
        with tf.control_dependencies([table.insert(keys[:4], lengths[:4])]):
            results += [table.lookup(keys), table.export()]
    return results


def ragged_text(x):
    words = tf.strings.split(x)
    letters = tf.strings.unicode_split(words, "UTF-8")
    return (
        [letters, letters.to_tensor(), letters.to_sparse(), tf.gather(letters, [2, 0, 2]), words[:, :2], words[::-1]],
        [tf.strings.reduce_join(letters, -1, separator="."), tf.strings.ngrams(words, 2, pad_values="_")],
        [
            tf.concat([words, words], 1),
            tf.ragged.boolean_mask(words, tf.not_equal(words, b"the")),
            tf.ragged.cross([words, words]),
        ],
    )


def ragged_numbers(x):
    lengths = tf.cast(tf.strings.length(tf.strings.split(x)), tf.float32)
    spec = tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0)
    mapped = tf.map_fn(lambda row: tf.concat([row, row * row], 0), lengths, fn_output_signature=spec)
    loss = tf.reduce_sum(mapped.values) + tf.reduce_sum(lengths.to_tensor() ** 2)
    sums = tf.reduce_mean(lengths, 0), tf.reduce_max(lengths, 1), lengths - tf.reduce_sum(lengths, 1, keepdims=True)
    return mapped, sums, tf.gradients(loss, lengths.values), tf.RaggedTensor.from_tensor(lengths.to_tensor(), padding=0)


def round_trips(x):
    words = tf.strings.split(x).to_sparse()
    numbers = tf.strings.length(x)
    many = [tf.io.serialize_many_sparse(words, out_type=kind) for kind in (tf.string, tf.variant)]
    return (
        [
            tf.io.deserialize_many_sparse(many[0], tf.string),
            tf.raw_ops.DeserializeSparse(serialized_sparse=many[1], dtype=tf.string),
        ],
        tf.raw_ops.DeserializeSparse(serialized_sparse=tf.io.serialize_sparse(words), dtype=tf.string),
        [tf.io.parse_tensor(tf.io.serialize_tensor(y), y.dtype) for y in (x, numbers[:, None], numbers[0])],
    )


def elements_of_unknown_rank(x):
    packed = tf.map_fn(lambda line: tf.io.serialize_tensor(tf.strings.length([line, line + "!"])), x)
    parsed = tf.map_fn(lambda record: tf.io.parse_tensor(record, tf.int32) * 2, packed, fn_output_signature=tf.int32)
    words = tf.TensorArray(tf.string, 3, clear_after_read=False).write(
        2, tf.io.parse_tensor(tf.io.serialize_tensor(x), tf.string)
    )
    return parsed, words.read(2), words.gather([2, 2]), words.stack(), tf.strings.format("{}", tf.strings.split(x))


@pytest.mark.parametrize(
    "build",
    [
        elements_of_unknown_rank,
        string_arithmetic,
        strings_in_lists,
        text_to_embeddings,
        integer_tables,
        lookups_in_control_flow,
        counting_in_a_loop,
        tables_of_vectors,
        dense_tables_export_their_buckets,
        ragged_text,
        ragged_numbers,
        round_trips,
    ],
)
def test_graph(build):
    agree(build, LINES)


def test_hashes_of_every_length():
    rng = np.random.default_rng(0)
    texts = np.array([rng.bytes(size) for size in range(400)], object)
    agree(lambda x: [tf.strings.to_hash_bucket_fast(x, 2**63 - 1), tf.strings.to_hash_bucket(x, 2**63 - 1)], texts)


def test_scripts_of_a_sample_of_all_code_points():
    agree(tf.strings.unicode_script, np.arange(0, 0x3200, 7, dtype=np.int32), targets=["cpu"])


def test_single_records_with_ragged_features():
    """Here TensorFlow infers shapes that its kernels do not give."""
    context = feature_map(1, [("a", feature([1, 2], np.int64))])
    record = context + feature_map(2, [("b", field(1, feature([b"x", b""], object)) + field(1, feature([], object)))])
    a, b = {"a": tf.io.RaggedFeature(tf.int64)}, {"b": tf.io.RaggedFeature(tf.string)}
    agree(lambda x: tf.io.parse_single_sequence_example(x[0], a, b), np.array([record], object), shapes=False)
    agree(lambda x: tf.io.parse_single_example(x[0], a), np.array([context], object), shapes=False)


def test_examples_as_json():
    text = b'{"features": {"feature": {"a": {"bytesList": {"value": ["AP8="]}}, "b": {"float_list": {"value": [2]}}}}}'
    spec = {"a": tf.io.VarLenFeature(tf.string), "b": tf.io.FixedLenFeature([], tf.float32)}
    agree(lambda x: tf.io.parse_example(tf.io.decode_json_example(x), spec), np.array([text], object))


def test_vocabulary_files(tmp_path):
    (new := tmp_path / "new.txt").write_bytes(b"cat\t7\t0.5\r\nthe\t8\t1e3\n\xff\t9\t2")
    (old := tmp_path / "old.txt").write_bytes(b"the\t8\t1e3\nother\n")
    index = tf.lookup.TextFileIndex

    def build(x):
        columns = [
            (0, tf.int64, index.LINE_NUMBER),
            (0, tf.int32, 1),
            (0, tf.int64, 1),
            (0, tf.float32, 2),
            (0, tf.string, index.WHOLE_LINE),
        ]
        found = []
        for (key, dtype, value), size in zip(columns, [None, 2, None, None, 3]):
            reader = tf.lookup.TextFileInitializer(str(new), tf.string, key, dtype, value, size, value_index_offset=5)
            found.append(tf.lookup.StaticHashTable(reader, tf.zeros([], dtype)).lookup(tf.strings.split(x).values))
        files = {"new_vocab_file": str(new), "old_vocab_file": str(old)}
        return (
            found,
            tf.raw_ops.GenerateVocabRemapping(**files, new_vocab_offset=1, num_new_vocab=2),
            tf.io.read_file(str(old)),
        )

    agree(build, LINES, allow_read=tmp_path)


class Counter(tf.Module):
    def __init__(self, path):
        index = tf.lookup.TextFileIndex
        reader = tf.lookup.TextFileInitializer(path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        self.vocabulary = tf.lookup.StaticHashTable(reader, -1)
        self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.weights = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, [0, 0], "<e>", "<d>", 8)
        self.counts.insert([b"cat"], [tf.constant(40, tf.int64)])
        self.weights.insert([b"the"], [[1.0, 2.0]])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def count(self, x):
        self.counts.insert(x, self.counts.lookup(x) + 1)
        return {"counts": self.counts.lookup(x), "ids": self.vocabulary.lookup(x), "weights": self.weights.lookup(x)}

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.string), tf.SparseTensorSpec([None, 3])])
    def composite(self, words, scores):
        ids = self.vocabulary.lookup(words)
        return {"ids": ids, "scores": tf.sparse.transpose(scores), "seen": self.counts.lookup(words.values)}


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counter")
    (words := folder / "words.txt").write_text("the\ncat\n")
    module = Counter(str(words))
    tf.saved_model.save(module, str(folder / "model"), {"count": module.count, "composite": module.composite})
    words.unlink()
    return folder / "model"


def test_tables_come_from_assets_and_checkpoints_and_keep_their_state(counter):
    model = gk.compile(counter, signature="count")
    counts, ids, weights = model(["cat", "the", "dog"])
    assert (counts.tolist(), ids.tolist(), weights.tolist()) == ([41, 1, 1], [1, 0, -1], [[0, 0], [1, 2], [0, 0]])
    assert model(["cat"])[0].tolist() == [42]


def test_a_signature_of_tensorflow_2_takes_and_gives_sparse_and_ragged_values(counter):
    model = gk.compile(counter, signature="composite")
    words, scores = gk.RaggedTensor.from_rows([["cat", "x"], [], ["the"]]), gk.SparseTensor([[0, 2]], [1.5], [1, 3])
    ids, transposed, seen = model(words=words, scores=scores)
    assert (ids.to_list(), transposed.to_dense().tolist()) == ([[1, -1], [], [0]], [[0], [0], [1.5]])
    assert seen.tolist() == [40, 0, 0]
    theirs = model(words=tf.ragged.constant([["cat"]]), scores=tf.sparse.from_dense([[0, 1.0, 0]]))
    assert theirs[0].to_list() == [[1]]


def picture(format_, mode, size=(21, 13), **options):
    image_module = pytest.importorskip("PIL.Image")
    noise = np.random.default_rng(size).integers(0, 256, (*size[::-1], 4), np.uint8)
    image, stream = image_module.fromarray(noise), io.BytesIO()
    image = image.convert("RGB").quantize(9) if mode == "P" else image.convert(mode)
    if options.get("save_all"):
        options["append_images"] = [image.rotate(180)]
    image.save(stream, format_, **options)
    return stream.getvalue()


def agree_on_files(files, *decoders):
    agree(
        lambda x: [decode(x[i]) for i in range(len(files)) for decode in decoders],
        np.array(files, object),
        targets=["reference"],
    )


def test_jpeg_to_the_last_bit():
    sizes = [(21, 13), (32, 16), (3, 5)]
    files = [picture("JPEG", "RGB", size, subsampling=kind) for size in sizes for kind in range(3)]
    files += [picture("JPEG", "L"), picture("JPEG", "RGB", progressive=True)]
    options = [{"channels": 1}, {"channels": 3}, {"fancy_upscaling": False}, {"dct_method": "INTEGER_ACCURATE"}]
    options += [{"ratio": ratio} for ratio in (1, 2, 4, 8)]
    agree_on_files(files, tf.io.extract_jpeg_shape, *(lambda x, o=o: tf.io.decode_jpeg(x, **o) for o in options))
    agree_on_files([picture("JPEG", "CMYK")], lambda x: tf.io.decode_jpeg(x, channels=3))
    agree_on_files(files[:1], lambda x: tf.io.decode_and_crop_jpeg(x, [2, 3, 9, 11]))


def test_png_in_every_depth_and_number_of_channels():
    files = [picture("PNG", mode) for mode in ("1", "L", "LA", "RGB", "RGBA", "P")]
    files += [picture("PNG", "P", transparency=2), picture("PNG", "L", transparency=127)]
    deep = np.random.default_rng(1).integers(0, 65536, (5, 7, 4), np.uint16)
    files += [tf.io.encode_png(deep[..., :channels]).numpy() for channels in range(1, 5)]
    options = itertools.product((0, 1, 3, 4), (tf.uint8, tf.uint16))
    agree_on_files(files, *(lambda x, o=o: tf.io.decode_png(x, *o) for o in options))


def with_chunks(file, chunks, at=33, fault=0):
    parts = [len(x).to_bytes(4) + kind + x + (zlib.crc32(kind + x) ^ fault).to_bytes(4) for kind, x in chunks]
    return file[:at] + b"".join(parts) + file[at:]


def test_faults_in_metadata_are_passed_over():
    png, jpeg, text = picture("PNG", "RGB"), picture("JPEG", "RGB"), zlib.compress(bytes(2 << 20))
    chunks = [(b"zTXt", b"k\0\0" + text), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + text), (b"pHYs", b"\0")]
    chunks += [(b"iCCP", b"p\0\1x"), (b"iCCP", b"p\0\0" + text), (b"gAMA", b"\1"), (b"sRGB", b"")]
    files = [with_chunks(png, [chunk], at) for chunk in chunks for at in (33, -12)]
    files += [with_chunks(png, [chunk], fault=1) for chunk in [(b"tEXt", b"k\0v"), (b"gAMA", (45455).to_bytes(4))]]
    segments = {0xE0: b"JFIF\0", 0xEE: b"Adobe", 0xE2: b"ICC_PROFILE\0", 0xED: b"Photoshop 3.0\08BIM\0\0"}
    files += [jpeg[:2] + bytes([255, k, 0, len(x) + 2]) + x + jpeg[2:] for k, x in segments.items()]
    files += [picture("JPEG", "RGB", keep_rgb=True)]  # only its Adobe segment and its channels' names say so
    agree_on_files(files, *(lambda x, n=n: tf.io.decode_png(x, n) for n in (1, 3)))


def test_a_jpeg_of_200_megapixels_is_read_at_an_eighth():
    small = picture("JPEG", "L")
    at = small.index(b"\xff\xc0") + 5
    huge = small[:at] + (14200).to_bytes(2) * 2 + small[at + 4 :]  # libjpeg fills in the rest with gray
    agree_on_files([huge], tf.io.extract_jpeg_shape, lambda x: tf.io.decode_jpeg(x, ratio=8, dct_method="INTEGER_FAST"))


def test_png_turns_gray_in_linear_light():
    deep = np.random.default_rng(1).integers(0, 65536, (40, 50, 4), np.uint16)
    deep[::2, :, 1:3] = deep[::2, :, :1]  # pixels that are gray already go another way
    files = [tf.io.encode_png(x).numpy() for x in (deep[..., :3], deep.astype(np.uint8)[..., :3], deep)]
    files += [picture("PNG", "P"), picture("PNG", "L")]
    gammas = [(b"gAMA", struct.pack(">I", gamma)) for gamma in (45455, 55556, 220000, 95100, 100000, 0)]
    choices = [*([gamma] for gamma in gammas), [(b"sRGB", b"\0")], [gammas[1], (b"sRGB", b"\0")]]
    marked = [with_chunks(file, chunks) for file in files for chunks in choices]
    marked.append(with_chunks(files[0], [gammas[0], (b"sBIT", bytes([12, 10, 12]))]))
    agree_on_files(marked, *(lambda x, o=o: tf.io.decode_png(x, *o) for o in [(1,), (1, tf.uint16), (3,)]))


def test_any_image():
    gifs = [picture("GIF", "P"), picture("GIF", "P", save_all=True), picture("GIF", "P", transparency=1)]
    bitmaps = [picture("BMP", mode) for mode in ("L", "RGB", "RGBA")]
    files = [*gifs, *bitmaps, picture("PNG", "RGB"), picture("JPEG", "RGB")]
    options = [{}, {"channels": 3, "expand_animations": False}, {"dtype": tf.float32}, {"dtype": tf.uint16}]
    agree_on_files(files, *(lambda x, o=o: tf.io.decode_image(x, **o) for o in options))
    agree_on_files(gifs, tf.io.decode_gif)
    agree_on_files(bitmaps, tf.io.decode_bmp, lambda x: tf.io.decode_bmp(x, 4))
    agree_on_files([picture("WEBP", "RGB"), picture("WEBP", "RGBA", lossless=True)], tf.io.decode_webp)


def test_encoded_images_decode_alike():
    pytest.importorskip("PIL")
    image = np.random.default_rng(2).integers(0, 256, (9, 12, 3), np.uint8)
    agree(lambda x: [tf.io.decode_png(tf.io.encode_png(x)), tf.io.decode_jpeg(tf.io.encode_jpeg(x))], image)


def test_a_session_feeds_and_fetches_sparse_and_ragged_tensors():
    with tf.Graph().as_default() as graph:
        x = v1.sparse_placeholder(tf.float32)
        y = v1.ragged.placeholder(tf.string, 1, [])
        fetches = {"x": tf.sparse.reorder(x), "y": [tf.strings.length(y)]}
    feeds = {x: v1.SparseTensorValue([[1], [0]], [1, 2], [3]), y: gk.RaggedTensor.from_rows([["ab"], []])}
    with gk.Session(graph) as session:
        got = session.run(fetches, feeds)
    assert (got["x"].values.tolist(), got["y"][0].to_list()) == ([2, 1], [[2], []])
