"""Which of tf.data's ops do the same, and how their functions get what they capture."""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.dialects.tf.kinds import TfOp, resolved_attrs
from graphkiln.dialects.tf.signatures import is_registered
from graphkiln.ir.core import Operation

_KINDS = {
    "tensors": "TensorDataset",
    "tensor_slices": "TensorSliceDataset",
    "sparse_slices": "SparseTensorSliceDataset",
    "list": "ListDataset",
    "range": "RangeDataset",
    "generator": "GeneratorDataset",
    "text_lines": "TextLineDataset",
    "tf_records": "TFRecordDataset TFRecordDatasetV2",
    "fixed_length_records": "FixedLengthRecordDataset FixedLengthRecordDatasetV2",
    "csv": "CSVDataset CSVDatasetV2",
    "matching_files": "MatchingFilesDataset",
    "map": "MapDataset ParallelMapDataset ParallelMapDatasetV2",
    "scan": "ScanDataset",
    "filter": "FilterDataset ParallelFilterDataset",
    "take_while": "TakeWhileDataset",
    "group_by_reducer": "GroupByReducerDataset",
    "take": "TakeDataset",
    "skip": "SkipDataset",
    "shard": "ShardDataset",
    "repeat": "RepeatDataset",
    "concatenate": "ConcatenateDataset",
    "zip": "ZipDataset",
    "ignore_errors": "IgnoreErrorsDataset",
    "unique": "UniqueDataset",
    "assert_cardinality": "AssertCardinalityDataset",
    "batch": "BatchDataset BatchDatasetV2 ParallelBatchDataset",
    "map_and_batch": "MapAndBatchDataset",
    "padded_batch": "PaddedBatchDataset PaddedBatchDatasetV2",
    "sparse_batch": "DenseToSparseBatchDataset",
    "unbatch": "UnbatchDataset",
    "rebatch": "RebatchDatasetV2",
    "window": "WindowDataset",
    "sliding_window": "SlidingWindowDataset",
    "flat_map": "FlatMapDataset",
    "interleave": """InterleaveDataset ParallelInterleaveDataset ParallelInterleaveDatasetV2 ParallelInterleaveDatasetV3
        ParallelInterleaveDatasetV4 LegacyParallelInterleaveDatasetV2""",
    "directed_interleave": "DirectedInterleaveDataset",
    "group_by_window": "GroupByWindowDataset",
    "shuffle": "ShuffleDataset ShuffleDatasetV2 ShuffleDatasetV3",
    "shuffle_and_repeat": "ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2",
    "random": "RandomDataset RandomDatasetV2",
    "sample": "SamplingDataset",
    "cache": "CacheDataset CacheDatasetV2",
    "snapshot": "SnapshotDataset SnapshotDatasetV2",
    # These tune TensorFlow's own threads and rewrites.
    "unchanged": """PrefetchDataset OptionsDataset OptimizeDataset OptimizeDatasetV2 ModelDataset FinalizeDataset
        RewriteDataset MaxIntraOpParallelismDataset PrivateThreadPoolDataset ThreadPoolDataset NonSerializableDataset
        AssertNextDataset AssertPrevDataset SleepDataset LatencyStatsDataset BytesProducedStatsDataset""",
    "iterator": """Iterator IteratorV2 OneShotIterator AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3
        MultiDeviceIterator AnonymousMultiDeviceIterator AnonymousMultiDeviceIteratorV3""",
    "initialize": "MakeIterator MultiDeviceIteratorInit",
    "to_string": "IteratorToStringHandle MultiDeviceIteratorToStringHandle",
    "from_string": "IteratorFromStringHandle IteratorFromStringHandleV2 MultiDeviceIteratorFromStringHandle",
    "cardinality": "DatasetCardinality",
    "write_records": "DatasetToTFRecord",
    "dummy": "DummySeedGenerator DummyMemoryCache DummyIterationCounter ThreadPoolHandle",
    "memory": "AnonymousMemoryCache",
    "seeds": "AnonymousSeedGenerator AnonymousRandomSeedGenerator",
}


def spellings(*op_types: str) -> list[str]:
    """These ops, and the names that some had while they were experimental."""
    return [name for op_type in op_types for name in (op_type, f"Experimental{op_type}") if is_registered(name)]


KIND_OF = {name: kind for kind, op_types in _KINDS.items() for name in spellings(*op_types.split())}
PARSERS = spellings("ParseExampleDataset", "ParseExampleDatasetV2")


def input_ranges(op: Operation) -> dict[str, range]:
    """The positions of the operands of each input in the op's signature."""
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    attrs, start, ranges = resolved_attrs(op), 0, {}
    for argument in signature.inputs if signature else ():
        ranges[argument.name] = range(start, start := start + argument.count(attrs))
    return ranges


def captures(op: Operation) -> Iterator[tuple[str, str]]:
    """For an op of tf.data, each attribute that names a function, and the input with its last arguments, if any."""
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    if signature is not None and (signature.name in KIND_OF or signature.name == "ReduceDataset"):
        inputs = [argument.name for argument in signature.inputs]
        for name in (name for name, spec in signature.attrs.items() if spec.type == "func"):
            yield name, next((i for i in inputs if i == "other_arguments" or i.startswith(f"{name}_other_arg")), "")
