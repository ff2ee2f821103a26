"""The effects of TensorFlow's ops. Its own signatures tell only whether an op is stateful."""

from __future__ import annotations

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.tf.signatures import signature_of

BATCH_OPS = frozenset({"Batch", "BatchFunction", "Unbatch", "UnbatchGrad"})

_OF_STATELESS = {**dict.fromkeys(BATCH_OPS, Effect.BATCHES), "PyFuncStateless": Effect.CALLS_PYTHON}

_OF_STATEFUL = {
    # Only what they call may have effects.
    Effect.NONE: "Case CudnnRNN* If StatefulPartitionedCall While XlaCallModule XlaIf XlaWhile",
    Effect.READS_VARIABLE: (
        "DisableCopyOnRead IsVariableInitialized ReadVariable* Ref* ResourceGather* VarHandleOp VarIsInitializedOp "
        "Variable*"
    ),
    Effect.READS_VARIABLE | Effect.WRITES_VARIABLE: (
        "Apply* Assign* ResourceApply* ResourceScatter* ResourceSparseApply* ResourceStridedSliceAssign Rng* Scatter* "
        "SparseApply* StatefulRandom* StatefulStandard* StatefulTruncated* StatefulUniform* StridedSliceAssign"
    ),
    Effect.READS: (
        "HashTable* LookupTableExport* LookupTableFind* LookupTableSize* Mutable* SentencepieceDetokenizeOp "
        "SentencepieceIdToStringOp SentencepieceOp SentencepieceStringToIdOp SentencepieceVocabSizeOp Wordpiece* "
        "BoostedTreesEnsembleResourceHandleOp BoostedTreesPredict BoostedTreesQuantileStreamResourceGet* "
        "BoostedTreesQuantileStreamResourceHandleOp SimpleMLCreateModelResource SimpleMLInference*"
    ),
    Effect.RANDOM: (
        "Multinomial NonDeterministicInts ParameterizedTruncatedNormal RandomGamma RandomPoisson* RandomShuffle "
        "RandomStandardNormal RandomUniform* SampleDistorted* SentencepieceTokenize* TruncatedNormal"
    ),
    Effect.CHECKS: "Assert CheckNumerics*",
    Effect.LOCAL: "Stack* TensorArray*",
    Effect.CALLS_PYTHON | Effect.WRITES: "EagerPyFunc PyFunc",
}
"""Patterns of op types, among those that are stateful or take a reference. The rest may write anything."""


def effects_of(op_type: str) -> Effect:
    """The effects of the op itself, apart from those of the functions that it calls."""
    if (signature := signature_of(op_type)) is None:
        return Effect.WRITES
    if op_type in BATCH_OPS or not (signature.stateful or any(argument.is_ref for argument in signature.inputs)):
        return _OF_STATELESS.get(op_type, Effect.NONE)
    for effects, patterns in _OF_STATEFUL.items():
        if any(_matches(op_type, pattern) for pattern in patterns.split()):
            return effects
    return Effect.WRITES


def _matches(op_type: str, pattern: str) -> bool:
    return op_type.startswith(pattern[:-1]) if pattern.endswith("*") else op_type == pattern
