import pickle

import numpy as np
import pytest

import graphkiln as gk

T = gk.TensorSpec
SPECS = [
    T([None, 3], np.int32, "x"),
    T(None, "string"),
    gk.SparseTensorSpec([None, 4]),
    gk.RaggedTensorSpec([2, None, 3], np.int64, 1),
    gk.OptionalSpec({"a": T([2]), "b": [T([], bool)]}),
]


@pytest.mark.parametrize("spec", SPECS, ids=repr)
def test_specs_are_values(spec):
    copy = pickle.loads(pickle.dumps(spec))
    assert copy == spec and hash(copy) == hash(spec) and copy.is_compatible_with(spec) and copy.is_subtype_of(spec)
    for other in SPECS:
        assert (other == spec) == other.is_compatible_with(spec) == (other is spec)
        assert (spec.most_specific_common_supertype([other]) is None) == (other is not spec)


def test_compatibility_goes_both_ways_and_subtyping_one():
    loose, tight = T([None, 3]), T([2, 3])
    assert loose.is_compatible_with(tight) and tight.is_compatible_with(loose) and T(None).is_compatible_with(tight)
    assert tight.is_subtype_of(loose) and not loose.is_subtype_of(tight)
    assert loose.is_compatible_with(np.zeros((5, 3), np.float32))
    assert not any(map(loose.is_compatible_with, [np.zeros((5, 3)), T([3]), T([2, 4]), "text"]))


def test_the_most_specific_common_type():
    assert T([2, 3], name="x").most_specific_common_supertype([T([2, 4]), T([2, 3])]) == T([2, None])
    assert T([2]).most_specific_compatible_type(T([2, 1])) == T(None)
    assert gk.RaggedTensorSpec([2, None]).most_specific_compatible_type(gk.RaggedTensorSpec([3, None])).shape == (
        None,
        None,
    )
    with pytest.raises(ValueError, match="No TypeSpec is compatible"):
        T([2]).most_specific_compatible_type(T([2], np.int32))


def test_specs_of_values():
    assert T.from_tensor(np.zeros((2, 0), np.int8), "x") == T([2, 0], "int8", "x")
    assert T.from_tensor(gk.Variable([b"a"])) == T([1], str)
    assert gk.SparseTensorSpec.from_value(gk.SparseTensor([[0, 1]], [1.5], [2, 3])) == gk.SparseTensorSpec(
        [2, 3], float
    )
    with pytest.raises(ValueError, match="from_tensor takes"):
        T.from_tensor([1, 2])


@pytest.mark.parametrize(
    ("arguments", "words"), [(([-1],), "negative"), ((["a"],), "a shape is"), (([1], "tensor"), "not a type")]
)
def test_a_bad_spec_is_refused(arguments, words):
    with pytest.raises(gk.errors.InvalidArgumentError, match=words):
        T(*arguments)


def test_one_trace_serves_sparse_tensors_with_any_number_of_values():
    scaled = gk.function(lambda x: gk.SparseTensor(x.indices, x.values * 2, x.dense_shape))
    assert scaled(gk.SparseTensor([[0, 1]], [1.0], [1, 2])).to_dense().tolist() == [[0, 2]]
    assert scaled(gk.SparseTensor([[0, 0], [0, 1]], [3.0, 4.0], [1, 2])).to_dense().tolist() == [[6, 8]]
    assert scaled.tracing_count == 1


def test_ragged_arguments_and_results():
    @gk.function(input_signature=[gk.RaggedTensorSpec([None, None, None], np.int64)])
    def negated(x):
        return gk.RaggedTensor(gk.RaggedTensor(-x.flat_values, x.values.row_splits), x.row_splits)

    assert negated(gk.RaggedTensor(gk.RaggedTensor([1, 2, 3], [0, 2, 3]), [0, 0, 2])).to_list() == [
        [],
        [[-1, -2], [-3]],
    ]
    with pytest.raises(TypeError, match="'x' must fit RaggedTensorSpec"):
        negated(gk.RaggedTensor([1], [0, 1]))


def test_one_trace_serves_an_optional_with_a_value_and_without():
    @gk.function(input_signature=[T([None]), gk.OptionalSpec(T([None]))])
    def masked(x, mask):
        return gk.ops.cond(mask.has_value(), lambda: x * mask.get_value(), lambda: x)

    assert masked([1, 2], None).tolist() == masked([1, 2], gk.Optional.empty(T([None]))).tolist() == [1, 2]
    assert masked([1, 2], [0, 3]).tolist() == masked([1, 2], gk.Optional.from_value([0.0, 3.0])).tolist() == [0, 6]
    assert masked.tracing_count == 1
    with pytest.raises(gk.errors.InvalidArgumentError, match="does not have a value"):
        gk.function(lambda x: x.get_value())(gk.Optional.empty(T([])))
