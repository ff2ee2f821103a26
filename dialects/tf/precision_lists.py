"""Which ops may run in 16 bits: TensorFlow's lists, and the ways to edit them.

`allow` ops gain from it and are always converted. `deny` ops need the range or the precision, and so does what follows
them. `infer` ops are safe unless they follow a `deny` op. `clear` ops do no arithmetic, so either type will do.
"""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping

from graphkiln.dialects.tf.signatures import registered_ops, signature_of
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import BF16, F16, I8, DType

ALLOW, INFER, DENY, CLEAR = "allow", "infer", "deny", "clear"
INSERTED = "_gk_inserted"
"""Marks a Cast that mixed precision added. Unlike a user's, it need not round if it is fused into a kernel."""
NODE_PRECISION, NODE_RANGES = "_gk_precision", "_gk_ranges"
"""Attributes of a node, which its products or its gather get as their `precision`. TensorFlow passes over them."""
TABLE_LOOKUPS = ("Gather", "GatherV2", "ResourceGather")

_ENVIRONMENT = "TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_"
_ALIASES = {ALLOW: "WHITE", INFER: "GRAY", DENY: "BLACK", CLEAR: "CLEAR"}
_SPELLINGS = {"f16": "float16", "fp16": "float16", "half": "float16", "bf16": "bfloat16", "i8": "int8", "i16": "int16"}
MODES = {"float16": F16, "bfloat16": BF16, "int8": I8, "int16": I8, "auto": I8}
"""Each with the type whose lists it takes."""

_COMMON = {
    ALLOW: """MatMul BatchMatMul BatchMatMulV2 Einsum Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D
        Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
        DepthwiseConv2dNativeBackpropInput""",
    INFER: """Add AddN AddV2 AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BiasAdd BiasAddGrad BiasAddV1 Elu EluGrad Erf
        Erfc FloorDiv FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx Inv
        LeakyRelu LeakyReluGrad Log Log1p LogSoftmax Mul Prod RealDiv Reciprocal Selu SeluGrad Sigmoid SigmoidGrad
        Softmax Softplus SoftplusGrad Softsign SoftsignGrad Sqrt Sub Tanh TanhGrad""",
    DENY: "Exp Expm1 L2Loss Pow SaveV2 SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
    CLEAR: """Abs ArgMax ArgMin BatchToSpace BatchToSpaceND BroadcastTo Ceil CheckNumerics ClipByValue Concat ConcatV2
        DepthToSpace DynamicPartition DynamicStitch EnsureShape Enter Equal Exit ExpandDims Fill Floor Gather GatherNd
        GatherV2 Greater GreaterEqual Identity IdentityN IsFinite IsInf IsNan Less LessEqual Max MaxPool MaxPool3D
        MaxPool3DGrad MaxPoolGrad MaxPoolGradGrad MaxPoolGradGradV2 MaxPoolGradV2 MaxPoolV2 Maximum Merge Min Minimum
        MirrorPad MirrorPadGrad Neg NextIteration NotEqual OnesLike Pack Pad PadV2 PreventGradient Rank Relu Relu6
        Relu6Grad ReluGrad Reshape ResizeNearestNeighbor ResizeNearestNeighborGrad Reverse ReverseSequence ReverseV2
        Round Select SelectV2 Shape ShapeN Sign Slice Snapshot SpaceToBatch SpaceToBatchND SpaceToDepth Split SplitV
        Squeeze StopGradient StridedSlice StridedSliceGrad Switch TensorListConcat TensorListConcatLists
        TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem TensorListPopBack TensorListPushBack
        TensorListPushBackBatch TensorListScatter TensorListScatterIntoExistingList TensorListScatterV2
        TensorListSetItem TensorListSplit TensorListStack Tile TopK TopKV2 Transpose Unpack Where ZerosLike""",
}
_OWN = {
    F16: {
        ALLOW: """BlockLSTM BlockLSTMGrad BlockLSTMGradV2 BlockLSTMV2 Conv3DBackpropFilter Conv3DBackpropInput CudnnRNN
            CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3 CudnnRNNV2 CudnnRNNV3 GRUBlockCell GRUBlockCellGrad
            LSTMBlockCell LSTMBlockCellGrad""",
        DENY: "Mean Sum",
        CLEAR: "MaxPool3DGradGrad OneHot Size",
    },
    BF16: {
        ALLOW: "FusedPadConv2D",
        INFER: "Mean Rsqrt Square SquaredDifference Sum",
        CLEAR: "ResizeBilinear ScatterNd",
    },
    I8: {
        ALLOW: """BatchMatMulV3 BlockLSTM BlockLSTMV2 Conv CudnnRNN CudnnRNNV2 CudnnRNNV3 FusedPadConv2D
            FusedResizeAndPadConv2D GRUBlockCell LSTMBlockCell""",
        CLEAR: "ResourceGather",
    },
}

WITHOUT_KERNEL = {F16: {"MaxPool3DGrad", "TopK", "Where"}, BF16: {"MaxPool3DGrad", "TopK"}}
"""Listed ops that TensorFlow cannot run in the type, so that an exported graph must not ask it to."""


def mode_named(spelling: object) -> str:
    """One of `MODES`, for a name or for NumPy's or TensorFlow's dtype."""
    name = getattr(spelling, "name", None) or getattr(spelling, "__name__", spelling)
    name = name.strip().lower() if isinstance(name, str) else ""
    if (name := _SPELLINGS.get(name, name)) not in MODES:
        known = "'float16' or 'bfloat16', 'int8' or 'int16', or 'auto'"
        raise InvalidArgumentError(f"the type of mixed precision must be {known}, got {spelling!r}")
    return name


def require_mode_suits(mode: str, *, weights_only: bool, has_samples: bool) -> None:
    if mode == "auto" and not has_samples:
        raise InvalidArgumentError("mixed precision 'auto' measures the error, so it needs samples (or --amp-sample)")
    if mode == "int16" and weights_only:
        raise InvalidArgumentError("weights_only is for 'int8', 'float16', 'bfloat16' or 'auto', not for 'int16'")


def environment_settings() -> dict[str, str]:
    """TensorFlow's variables that are set, without their common prefix."""
    names = sorted(name for name in os.environ if name.startswith(_ENVIRONMENT))
    return {name.removeprefix(_ENVIRONMENT): os.environ[name] for name in names}


def op_lists(dtype: DType, moves: Mapping[str, Iterable[str]], removed: Iterable[str] = ()) -> dict[str, str]:
    """The list that each op is on. The environment edits the defaults; `moves`, by list, and `removed` come last."""
    lists = {name: {*ops.split(), *_OWN[dtype].get(name, "").split()} for name, ops in _COMMON.items()}
    _apply_environment(lists, dtype)
    chosen = _by_op({name: set(_known(ops)) for name, ops in {**moves, "remove": removed}.items()})
    remaining = _by_op({name: ops - chosen.keys() for name, ops in lists.items()})
    return {op: name for op, name in (remaining | chosen).items() if name in lists}


def _apply_environment(lists: dict[str, set[str]], dtype: DType) -> None:
    settings = environment_settings()
    level = settings.get("LEVEL", "").upper()
    if level == "UNSAFE_FORCE_ALL":
        raise UnimplementedError(f"{_ENVIRONMENT}LEVEL={level} is not supported; add ops to the allow list instead")
    if level not in ("", "TENSOR_CORES_ONLY", "TREAT_INFER_AS_DENY"):
        raise InvalidArgumentError(f"{_ENVIRONMENT}LEVEL must be TENSOR_CORES_ONLY or TREAT_INFER_AS_DENY, not {level}")
    for name, ops in lists.items():
        for spelling in (name.upper(), _ALIASES[name]):
            ops.update(_known(settings.get(f"{spelling}LIST_ADD", "").split(",")))
            ops.difference_update(_known(settings.get(f"{spelling}LIST_REMOVE", "").split(",")))
    if level == "TENSOR_CORES_ONLY" and dtype == F16:
        lists.update({INFER: set(), DENY: set(), CLEAR: set()})
    elif level == "TREAT_INFER_AS_DENY":
        lists.update({DENY: lists[DENY] | lists[INFER], INFER: set()})


def _known(ops: Iterable[str]) -> list[str]:
    names = [op.strip() for op in ops if op.strip()]
    for name in names:
        if signature_of(name) is None:
            near = [op for op in registered_ops() if op.lower() == name.lower()]
            near = near or difflib.get_close_matches(name, registered_ops())
            hint = f"; did you mean {' or '.join(near)}?" if near else ""
            raise InvalidArgumentError(f"a list of mixed precision names '{name}', which is not a TensorFlow op{hint}")
    return names


def _by_op(lists: Mapping[str, set[str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, ops in lists.items():
        for op in sorted(ops):
            if found.setdefault(op, name) != name:
                raise InvalidArgumentError(f"Op lists have conflicting entries: {op} is in both {found[op]} and {name}")
    return found
