"""The nodes of `keras.ops` and of TensorFlow's functions: known values, and what a config cannot make them do."""

import json

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.keras._operations.tensorflow_functions import FUNCTIONS, RAW_OPS

keras, K = gk.keras, gk.keras.ops
X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)


def of_keras_2(*nodes, shape=(3,), **options):
    """A chain of (class, config, keywords)."""
    entries = [
        {"class_name": "InputLayer", "name": "n0", "config": {"name": "n0", "batch_input_shape": [None, *shape]}}
    ]
    for n, (kind, config, keywords) in enumerate(nodes, 1):
        source = [f"n{n - 1}", 0, 0, keywords]
        inbound = [[source]] if kind == "TensorFlowOpLayer" else [source]
        entries.append(
            {"class_name": kind, "name": f"n{n}", "config": {"name": f"n{n}", **config}, "inbound_nodes": inbound}
        )
    config = {"layers": entries, "input_layers": [["n0", 0, 0]], "output_layers": [[f"n{len(nodes)}", 0, 0]]}
    text = json.dumps({"class_name": "Functional", "config": config, "keras_version": "2.4.0"})
    return keras.models.model_from_json(text, **options)


def function(name, /, **keywords):
    return "TFOpLambda", {"function": name}, keywords


def raw(op, constants=None, **attrs):
    return "TensorFlowOpLayer", {"node_def": {"name": op, "op": op, "attr": attrs}, "constants": constants or {}}, {}


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.models.load_model(folder / "model.keras")


def test_a_function_works_at_once_in_a_trace_and_in_a_model(tmp_path):
    def f(x):
        return K.sum(K.concatenate([x, K.cast(x > 0, "int32")], axis=1) * 0.5, axis=1, keepdims=True)

    x = keras.Input((3,))
    for form in (f, gk.function(f), reloaded(keras.Model(x, f(x)), tmp_path)):
        np.testing.assert_array_equal(form(X), np.array([[2], [2.5]], np.float32), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ("uint8", 2, "uint8"), ("uint8", 0.5, "float32"), ("float16", 0.5, "float16"), ("bool", 1, "int32"),
        ("uint8", "int8", "int16"), ("int32", "float16", "float16"), ("bfloat16", "float16", "float32"),
        ("uint32", "int32", "int32"), ("int64", "int32", "int64"),
    ],
)  # fmt: skip
def test_promotion(a, b, dtype):
    other = keras.Input((1,), dtype=b) if isinstance(b, str) else b
    assert K.dtype(keras.Input((1,), dtype=a) + other) == dtype


def test_a_cast_saturates_below_a_limit_that_a_float_cannot_hold():
    assert K.saturate_cast(np.array([1e10, -1e10], "float32"), "int32").numpy().tolist() == [2**31 - 128, -(2**31)]


def test_operators_and_simple_ops_are_saved_as_keras_ops(tmp_path):
    x = keras.Input((3,))
    model = keras.Model(x, gk.ops.abs(np.ones(3, "float32") - x)[:, ::2, None])
    assert [entry["class_name"] for entry in model.get_config()["layers"][1:]] == ["Subtract", "Absolute", "GetItem"]
    assert model.layers == model.layers[:1]
    assert reloaded(model, tmp_path)(X).numpy().tolist() == [[[0], [2]], [[3], [7]]]
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"cannot hold the op Cumsum.*gk\.keras\.ops"):
        keras.Model(x, gk.ops.cumsum(x)).get_config()


def test_a_constant_may_be_the_first_of_several_arguments(tmp_path):
    x = keras.Input((3,))
    model = keras.Model(x, K.where(np.array([True, False, True]), x, 0.0))
    assert reloaded(model, tmp_path)(X).numpy().tolist() == [[1, 0, 3], [4, 0, -6]]


def test_older_releases_give_other_arguments_to_the_node():
    x = keras.Input((3,))
    config = keras.Model(x, K.ones_like(x)).get_config()
    config["layers"][1]["config"] = {}
    config["layers"][1]["inbound_nodes"][0]["args"].append("int32")
    np.testing.assert_array_equal(keras.Model.from_config(config)(X), np.ones((2, 3), "int32"), strict=True)


def test_functions_of_keras_2(tmp_path):
    model = of_keras_2(
        function("compat.v1.reduce_sum", reduction_indices=[0], keep_dims=True, axis=None, name=None),
        (
            "SlicingOpLambda",
            {"function": "__operators__.getitem"},
            {"slice_spec": [0, {"start": 1, "stop": None, "step": None}]},
        ),
        function("__operators__.eq", other=3),
    )
    assert model(X).numpy().tolist() == reloaded(model, tmp_path)(X).numpy().tolist() == [True, False]


def test_ops_of_tensorflow_2_0(tmp_path):
    floats, whole = {"type": "DT_FLOAT"}, {"type": "DT_INT32"}
    masks = {"end_mask": {"i": "1"}, "shrink_axis_mask": {"i": "2"}}
    model = of_keras_2(
        raw("Sub", {"0": 1}, T=floats),
        raw("ConcatV2", {"1": [[7, 8, 9]], "2": 0}, T=floats, Tidx=whole, N={"i": "2"}),
        raw("StridedSlice", {"1": [0, 1], "2": [0, 2], "3": [1, 1]}, T=floats, Index=whole, **masks),
    )
    assert model.layers[1].name == "tf_op_layer_n1"
    assert model(X).numpy().tolist() == reloaded(model, tmp_path)(X).numpy().tolist() == [3, -4, 8]


@pytest.mark.parametrize(
    "node",
    [
        *map(function, ("io.read_file", "io.write_file", "print", "py_function", "numpy_function", "raw_ops.ReadFile")),
        *map(function, ("math.__builtins__", "os.system", "random.set_seed", "debugging.Assert")),
        *map(raw, ("ReadFile", "WriteFile", "PrintV2", "PyFunc", "SaveV2", "ImmutableConst")),
        ("InstanceProperty", {"attr_name": "__class__"}, {}),
        ("InstanceMethod", {"attr_name": "__reduce__"}, {}),
        ("ClassMethod", {"cls_symbol": "io.gfile.GFile", "method_name": "read"}, {}),
    ],
)
def test_a_file_reaches_only_the_tables(node):
    with pytest.raises(gk.errors.UnimplementedError, match="needs code that is not in its file"):
        of_keras_2(node)


def test_the_tables_have_no_effects():
    names = [*RAW_OPS, *FUNCTIONS]
    assert not [
        n
        for n in names
        if any(word in n.lower() for word in ("file", "print", "py_function", "pyfunc", "save", "seed"))
    ]
    assert all(hasattr(gk.ops.raw, name) for name in RAW_OPS)


def test_unknown_functions_are_listed_together_and_can_be_supplied():
    nodes = function("math.nextafter", x2=2.0, name=None), raw("Zeta", {"1": 10.0})
    with pytest.raises(gk.errors.UnimplementedError, match=r"'math.nextafter' \(a function .*'Zeta' \(an op"):
        of_keras_2(*nodes)
    model = of_keras_2(*nodes, custom_objects={"math.nextafter": lambda x, x2: x * x2, "Zeta": gk.ops.add})
    np.testing.assert_array_equal(model(X), X * 2 + 10)


def test_an_unknown_op_can_be_supplied():
    x = keras.Input((3,))
    entry = json.loads(keras.Model(x, K.roll(x, 2)).to_json().replace('"Roll"', '"Twist"'))
    with pytest.raises(gk.errors.UnimplementedError, match=r"'Twist' \(an op of keras.ops\)"):
        keras.models.model_from_json(json.dumps(entry))
    model = keras.models.model_from_json(json.dumps(entry), {"Twist": lambda x, shift, axis: x + shift})
    np.testing.assert_array_equal(model(X), X + 2)


def test_a_users_layer_is_not_taken_for_that_of_an_application():
    with pytest.raises(gk.errors.UnimplementedError, match="'LayerScale'"):
        keras.layers.deserialize({"class_name": "LayerScale", "config": {"name": "a", "init_value": 1.0}})


@pytest.mark.parametrize(
    "node",
    [
        function("split", num_or_size_splits=10**9),
        function("unstack", num=10**9),
        raw("Unpack", num={"i": str(10**9)}),
        raw("Split", {"0": 0}, num_split={"i": str(10**9)}),
    ],
)
def test_a_node_cannot_have_countless_results(node):
    with pytest.raises(gk.errors.ResourceExhaustedError, match="would have 1,000,000,000 results"):
        of_keras_2(node, shape=(None,))


def test_sparse_operands_are_refused():
    with pytest.raises(gk.errors.UnimplementedError, match="sum takes only dense tensors"):
        K.sum(keras.Input((3,), sparse=True))


def test_arguments_that_do_not_fit_are_refused():
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"layer 'n1': the saved arguments do not fit.*'wrong'"):
        of_keras_2(function("reshape", shape=[-1], wrong=1))


def test_shapes_that_are_used_many_times_are_computed_once():
    size = keras.Input((2,), batch_size=1, dtype="int32")[0]
    for _ in range(9):
        size = K.sum(K.stack([size] * 30), axis=0)
        size = K.concatenate([size[:1]] * 8)
    assert size.shape == (8,)
