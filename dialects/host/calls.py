"""One declaration for each name that a `prim.host` operation may have as its `handler`.

`.kiln` files hold these names, so a storable call keeps its name.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from graphkiln.dialects.effects import Effect
from graphkiln.ir.core import Operation


class HostOp(NamedTuple):
    family: str
    """The handlers that are imported together."""
    effects: Effect = Effect.NONE
    rows: Literal["element", "record"] | None = None
    """How it keeps the rows of a batch apart. By element: each comes from the same place in the operands, and those
    without rows are single values. By record: the first operand is read item by item, and the others say how."""
    storable: bool = False
    """It needs no variable, Python function or IR, so a stored program can run it."""
    borrows: bool = False
    """It neither changes nor keeps its operands, so it may get views of compiled code's memory."""
    copies_text: bool = False
    """It may copy all the strings that it is given, and leaves it to the caller to check their size."""
    must_be_withdrawn: bool = False
    """Unless it `waits` at once, it leaves a request behind that must not outlive the run."""


DECLARED: dict[str, HostOp] = {}


def _declare(family: str, names: str, effects: Effect = Effect.NONE, *, prefix: str = "", **facts: Any) -> None:
    DECLARED.update({prefix + name: HostOp(family, effects, **facts) for name in names.split()})


def _on_arrays(family: str, names: str, effects: Effect = Effect.NONE, **facts: Any) -> None:
    """Ops on strings and encoded data, named `family.name`."""
    usual = {"storable": not effects, "borrows": True, "copies_text": True}
    _declare(family, names, effects, prefix=f"{family}.", **usual | facts)


IDENTITY, SPECIALIZE = "identity", "specialize"

_declare("dispatch", IDENTITY, Effect.CHECKS, storable=True)  # its result must have the declared rank
_declare("specialization", SPECIALIZE, Effect.WRITES)
_declare("callbacks", "py_func", Effect.CALLS_PYTHON | Effect.WRITES)
_declare("boxes", "bundle unbundle zero_boxes add_boxes", storable=True)
_declare("factorizations", "factorize", storable=True)
_declare("random", "random_counter class_counts", Effect.RANDOM, storable=True)

_declare("variables", "variable_handle")
_declare("variables", "read_variable variable_is_initialized", Effect.READS_VARIABLE)
_declare("variables", "assign_variable destroy_variable begin_update", Effect.READS_VARIABLE | Effect.WRITES_VARIABLE)
_declare("variables", "commit_update", Effect.READS_VARIABLE | Effect.WRITES_VARIABLE, borrows=True)

_declare("batching", "batch_concatenate")
_declare("batching", "batch_enqueue unbatch unbatch_grad batch_split batch_hand_over", Effect.BATCHES)
_declare("batching", "await", Effect.WRITES)

_declare("mutexes", "mutexes.open")
_declare("mutexes", "mutexes.lock mutexes.unlock", Effect.WRITES)
_declare("queues", "queue.open")
_declare("queues", "queue.size queue.is_closed", Effect.READS)
_declare("queues", "queue.attempt", Effect.WRITES, must_be_withdrawn=True)
_declare("readers", "reader.open")
_declare("readers", "reader.produced reader.completed", Effect.READS)
_declare("readers", "reader.read reader.read_up_to reader.reset", Effect.WRITES)
_declare("accumulators", "accumulators.open")
_declare("accumulators", "accumulators.count", Effect.READS)
_declare("accumulators", "apply set_step", Effect.WRITES, prefix="accumulators.")

_declare("trees", "open summarize", prefix="trees.")
_declare("trees", "exists read resume serialize states", Effect.READS, prefix="trees.")
_declare("trees", "center_bias create_ensemble deserialize grow load_forest", Effect.WRITES, prefix="trees.")
_declare("trees", "add_summaries create_streams flush flush_summaries set_boundaries", Effect.WRITES, prefix="trees.")

_declare("io", "MatchingFiles Timestamp", Effect.READS, prefix="io.")
_declare("io", "Print PrintV2 WriteFile", Effect.WRITES, prefix="io.")
_declare("summaries", "HistogramSummary MergeSummary ScalarSummary TensorSummary TensorSummaryV2", prefix="io.")
_declare("checkpoints", "ShardedFilename ShardedFilespec", prefix="io.")
_declare("checkpoints", "Restore RestoreSlice RestoreV2", Effect.READS, prefix="io.")
_declare("checkpoints", "MergeV2Checkpoints Save SaveSlices SaveV2", Effect.WRITES, prefix="io.")

_DATASETS = """
    assert_cardinality batch cache concatenate csv directed_interleave filter fixed_length_records flat_map generator
    group_by_reducer group_by_window ignore_errors interleave list map map_and_batch matching_files padded_batch random
    range rebatch repeat sample scan shard shuffle shuffle_and_repeat skip sliding_window snapshot sparse_batch
    sparse_slices take take_while tensor_slices tensors text_lines tf_records unbatch unchanged unique window zip
"""
_ON_DATASETS = """
    all_elements cardinality dummy from_string get_next get_optional initialize iterator memory seeds single_element
    start_pass to_string write_records
"""
_declare("data", "data.stage")
_declare("data", _DATASETS + _ON_DATASETS, Effect.WRITES, prefix="data.")

_on_arrays("tables", "open_frozen", copies_text=False)
_on_arrays("tables", "find_in_frozen", rows="element", copies_text=False)
_on_arrays("tables", "open_table", storable=False, copies_text=False)
_on_arrays("tables", "export find remap_vocabulary size", Effect.READS, copies_text=False)
_on_arrays("tables", "insert load load_text remove", Effect.WRITES, copies_text=False)
_declare("tensor_maps", "empty erase has_key insert keys lookup size", prefix="tensor_maps.", storable=True)
_on_arrays("sparse_maps", "add take", Effect.WRITES)

_on_arrays("strings", "change_case decode_base64 encode_base64 strip substring", rows="element")
_on_arrays("strings", "equal join join_last_axis length", rows="element", copies_text=False)
_on_arrays("strings", "join_segments split split_at_any")
_on_arrays("strings", "ngrams ranks", copies_text=False)
_on_arrays("unicode", "script transcode", rows="element")
_on_arrays("unicode", "decode encode")
_on_arrays("regexes", "full_match replace", rows="element", copies_text=False)
_on_arrays("regexes", "split", copies_text=False)
_on_arrays("normalization", "fold_case normalize offsets_map", rows="element")
_on_arrays("normalization", "source_offsets")
_on_arrays("fast_ops", "join_wordpieces normalize wordpieces")
_on_arrays("tokenizers", "split_at_spaces split_points")
_on_arrays("tokenizers", "wordpieces", Effect.READS, storable=True, copies_text=False)
_on_arrays("sentencepieces", "decode open size")
_on_arrays("sentencepieces", "ids pieces", rows="element")
_on_arrays("sentencepieces", "encode", Effect.RANDOM, storable=True)
_on_arrays("numbers", "from_strings to_strings", rows="element")
_on_arrays("numbers", "truth")
_on_arrays("formatting", "fill_template")
_on_arrays("hashing", "to_bucket to_keyed_bucket", rows="element", copies_text=False)
_on_arrays("hashing", "fingerprint", copies_text=False)
_on_arrays("crosses", "hashed joined salted", copies_text=False)

_on_arrays("examples", "parse", rows="record")
_on_arrays("sequences", "parse")
_on_arrays("messages", "decode encode")
_on_arrays("records", "decode_csv decode_padded_raw", rows="record")
_on_arrays("records", "decode_json_example decode_raw decompress parse_tensor serialize_tensor")
_on_arrays("records", "read_file", Effect.READS)
_on_arrays("audio", "decode_wav encode_wav")
_on_arrays("images", "decode encode_jpeg encode_png jpeg_shape")
_on_arrays("variants", "add concatenate pack_ragged pack_sparse pick stack_wrapped zeros_like")
_on_arrays("variants", "unpack_ragged unpack_ragged_gradient unpack_sparse")

_UNDECLARED = HostOp("", Effect.WRITES)


def declared(handler: str) -> HostOp:
    """Nothing is assumed of a name that has no declaration, such as a placeholder that will never run."""
    return DECLARED.get(handler, _UNDECLARED)


def effects_of_call(op: Operation) -> Effect:
    """Those that are declared, unless the attribute `pure` says that this call needs none of them."""
    return Effect.NONE if op.attrs.get("pure") else declared(op.attrs["handler"]).effects


def calls(op: Operation, handler: str) -> bool:
    return op.attrs.get("handler") == handler


def leaves_a_request(op: Operation) -> bool:
    return declared(op.attrs.get("handler", "")).must_be_withdrawn and not op.attrs.get("waits")
