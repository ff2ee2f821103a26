"""SavedModels and checkpoints that TensorFlow writes."""

import shutil

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import errors
from graphkiln.frontend.readers import load_model, read_model
from graphkiln.frontend.selection import Selection
from graphkiln.frontend.tensorflow.checkpoint import Checkpoint
from graphkiln.frontend.translation import Request, translate
from graphkiln.ir.text.printer import print_module

pytestmark = pytest.mark.oracle


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "words.txt").write_text("a\nb\n")
    model, vector = tf.Module(), tf.TensorSpec([None], name="x")
    model.scale, model.unused, model.calls = tf.Variable([2.0]), tf.Variable(np.arange(999.0)), tf.Variable(40)
    model.words = tf.saved_model.Asset(str(folder / "words.txt"))
    signatures = {
        "serving_default": tf.function(lambda x: {"y": x * model.scale, "negated": -x}).get_concrete_function(vector),
        "count": tf.function(lambda: {"n": model.calls.assign_add(1)}).get_concrete_function(),
        "path": tf.function(lambda: {"path": tf.identity(model.words.asset_path)}).get_concrete_function(),
    }
    tf.saved_model.save(model, str(folder / "model"), signatures)
    return folder / "model"


def compiled(source, **options):
    return gk.compile(source, target="reference", **options)


def test_signatures(saved):
    model = compiled(saved)
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "negated", "y"]
    assert [result.tolist() for result in model(x=[1, 3])] == [[-1, -3], [2, 6]]
    assert compiled(saved / "saved_model.pb", outputs=["y"])([4]).tolist() == [8]
    counter = compiled(saved, signature="count")
    assert [counter(), counter()] == [41, 42]
    assert compiled(saved, signature="path")().item() == bytes(saved / "assets" / "words.txt")


def test_only_the_variables_in_use_are_read(saved):
    assert "999xf64" not in print_module(load_model(saved).module)
    assert "999xf64" in print_module(load_model(saved, Selection(state="all")).module)


def test_the_text_runs_without_the_checkpoint(saved):
    text = print_module(translate(read_model(saved), Request()))
    assert compiled(text, outputs=["y"])([4]).tolist() == [8]
    assert compiled(text, signature="count")() == 41


def test_wrong_choices_list_the_right_ones(saved):
    with pytest.raises(errors.NotFoundError, match="it has count, path, serving_default"):
        load_model(saved, Selection(signature="predict"))
    with pytest.raises(errors.NotFoundError, match=r"no graph has the tags \['train'\]; it has \['serve'\]"):
        load_model(saved, Selection(tags=["train"]))
    with pytest.raises(errors.InvalidArgumentError, match="did you mean 'negated'"):
        load_model(saved, Selection(outputs=["negate"]))


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:2]), errors.DataLossError),
        (lambda path: path.write_bytes(b"\x55\x55\x55" + path.read_bytes()[3:]), errors.DataLossError),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), errors.InvalidArgumentError),
        (lambda path: path.unlink(), errors.NotFoundError),
    ],
    ids=["truncated", "changed", "pointer", "missing"],
)
def test_a_damaged_checkpoint_is_named(saved, tmp_path, name, damage, kind):
    copy = shutil.copytree(saved, tmp_path / "copy")
    damage(copy / "variables" / name)
    with pytest.raises(kind, match=name):
        load_model(copy, Selection(state="all"))


def test_every_type_and_many_keys(tf, tmp_path):
    names = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64", "complex64"]
    tensors = {name: tf.cast(tf.constant([[0, 1, 5]]), name) for name in names}
    tensors |= {"text": tf.constant([b"", b"\0" * 200, b"abc"]), "word": tf.constant("w"), "empty": tf.zeros([0, 2])}
    tensors |= {f"{'long/' * 200}{i}": tf.constant(i) for i in range(4000)}  # several blocks of the index
    prefix = str(tmp_path / "c")
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=[*tensors], shape_and_slices=[""] * len(tensors), tensors=[*tensors.values()]
    )
    checkpoint = Checkpoint(prefix)
    for name, tensor in tensors.items():
        assert (
            checkpoint.read(name.encode()).tolist() == np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype).tolist()
        )
    with pytest.raises(errors.NotFoundError, match="Key absent not found"):
        checkpoint.read(b"absent")


def test_a_meta_file_with_a_partitioned_variable(tf, tmp_path):
    v1, table = tf.compat.v1, np.arange(40_000, dtype=np.float32).reshape(20_000, 2)
    with tf.Graph().as_default(), v1.Session() as session:
        parts = v1.get_variable(
            "table", initializer=tf.constant(table), partitioner=v1.fixed_size_partitioner(3), use_resource=False
        )
        tf.gather(parts, v1.placeholder(tf.int32, [None], "ids"), name="rows")
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver(sharded=True).save(session, str(tmp_path / "model"), global_step=7)
    ids = [0, 6666, 6667, 19_999]
    np.testing.assert_array_equal(compiled(f"{prefix}.meta", outputs=["rows"])(ids), table[ids])
    renamed = shutil.move(f"{prefix}.meta", tmp_path / "graph.meta")  # the file `checkpoint` then names the weights
    np.testing.assert_array_equal(compiled(renamed, outputs=["rows"])(ids), table[ids])
    np.testing.assert_array_equal(Checkpoint(prefix).read(b"table"), table)
    np.testing.assert_array_equal(Checkpoint(prefix).read(b"table", "20000 2 6000,1000:1,1"), table[6000:7000, 1:])
