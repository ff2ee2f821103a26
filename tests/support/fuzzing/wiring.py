"""A graph for an op that has no draw. Its signature's names and types say what to give it, and what to read back."""

import re

import numpy as np

from graphkiln.dialects.tf.dtypes import RESOURCE, VARIANT
from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.ir import types
from support.fuzzing.encoded import encoded_for
from support.graph_builder import Graph, element, shape_attr

I32, I64, F32, STRING = types.I32, types.I64, types.F32, types.STRING
ELEMENTS = {"output_types": (I64,), "output_shapes": (shape_attr(None),)}
ROWS = [[1, 2], [3, 4]]
POOLED = np.ones((1, 2, 2, 2))

_VALUES = {
    r"TensorList.* element_shape|Empty shape|.* (row_shape|padded_shapes|leading_dims|dense_shape|batch_sizes)": [2],
    r"Sparse.* indices|.*ScatterNd.* indices": [[0], [1]],
    r".* (indices|segment_ids|targets|keys|values)|Stateless.* seed|RandomPoisson shape": [0, 1],
    r".* (lengths|dims)|QueueEnqueueMany.* components|NonMax.* scores": [1, 1],
    r"NonMax.* boxes": [[0, 0, 1, 1]] * 2,
    r"BatchMatMul.* .|BiasAdd.* value|ScatterNd.* (input|updates)": ROWS,
    r".* (select|exclude)_cols|.* record_defaults": [],
    r"Ragged.* (rt_nested|row)_splits": [0, 1, 2],
    r".* (index|start|shard_num|concat_dim|id|lr_power|byte_offsets)": 0,
    r"ResourceScatter.* updates|.*(List|Array).* (tensor|value)(?<!Write.. value)(?<!PushBack tensor)": ROWS,
    r"(Resource.*|Assign.*|Matrix.*|.*Slice.*|.*Many.*) (grad|delta|value|input|components)": ROWS,
    r".* (logits|predictions)": ROWS,
    r".* (params|data|updates|a|b|in_tensors|batched_tensor|rt_dense_values)|TopK input|Reverse tensor": ROWS,
    r".* (item|elem|value|tensor|diagonal|scale|offset|mean|variance|reserve_space_.|bias)": [1, 2],
    r"BatchNorm.* [^t].*|ConcatOffset shape|.* dense_values_shape": [2, 2],
    r"MaxPool3D.* .*": POOLED[None],
    r"Encode.* images?": np.ones((2, 2, 3)),
    r".* (ksize|strides)": [1, 1, 1, 1],
    r"(MaxPool|Fused|BatchNorm).* .*": POOLED,
    r"(BatchToSpace|SpaceToBatch) input": np.ones((4, 2, 2, 1)),
    r".* (crops|paddings)": np.zeros((2, 2)),
    r".* crop_window": [0, 0, 1, 1],
    r"Unbatch batch_index": [[0, 0, 2]],
    r"Batch(Matrix|Chol|S|I?FFT).* .*": [[[2, 1], [1, 2]]],
    r".* stop": 5,
    r".* deleted_key": 7,
    r".* rate": 0.9,
}
_ATTRIBUTES = {
    "int": 2,
    "float": 0.5,
    "bool": True,
    "string": "a",
    "type": I64,
    "shape": shape_attr([2]),
    "tensor": np.array(1, np.int64),
    "list(int)": (1, 1, 1, 1),
    "list(string)": ("a",),
    "list(type)": (I64,),
    "list(shape)": (shape_attr([]),),
}
_COMPONENTS = {
    r"(TextLine|TFRecord|FixedLength|Matching).*": (STRING,),
    r"CSV.*": (F32,),
    r"Zip.*": (I64, I64),
    r"(Window|DenseToSparse).*": (VARIANT,),
}
_BODIES = {
    r".* (predicate|cond)": ([I64], lambda f, x: f.op("Less", x, f.const(4, np.int64))),
    r"(.*Interleave|.*FlatMap).* f": ([I64], lambda f, x: _counting(f, x)),
    r".* dataset_factory": ([], lambda f: _counting(f, f.const(3, np.int64))),
    r".* reader_func": ([VARIANT], lambda f, x: f.op("Identity", x)),
    r".*Window.* reduce_func": ([I64, VARIANT], lambda f, _, x: f.op("Identity", x)),
    r".*Scan.* f": ([I64, I64], lambda f, x, y: [f.op("AddV2", x, y)] * 2),
    r"Reduce.* f|.* reduce_func": ([I64, I64], lambda f, x, y: f.op("AddV2", x, y)),
    r".*": ([I64], lambda f, x: f.op("AddV2", x, f.const(1, np.int64))),
}


def _first_match(table, text, default=None):
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, text)), default)


def _counting(g, stop):
    return g.op("RangeDataset", g.const(0, np.int64), stop, g.const(1, np.int64), **ELEMENTS)


def wired(op_type):
    g = Graph()
    g.proto.versions.producer = 0  # which has the ops that were later removed
    _Wiring(g, op_type).add()
    return g.proto


def frames():
    """A branch inside a loop, as TensorFlow 1 spells them."""
    g = Graph()
    start = g.op("Enter", g.const(0, np.int32), frame_name="loop")
    limit, step = (g.op("Enter", g.const(n, np.int32), frame_name="loop", is_constant=True) for n in (5, 1))
    count, _ = g.op("Merge", [start, start])
    merge = g.proto.node[-1]
    done, going = g.op("Switch", count, g.op("LoopCond", g.op("Less", count, limit)))
    early, late = g.op("Switch", going, g.op("Greater", going, step))
    chosen, _ = g.op("Merge", [g.op("Identity", early), g.op("Square", late)])
    merge.input[1] = g.op("NextIteration", g.op("AddV2", chosen, step)).name
    g.op("Identity", g.op("Exit", done), name="y")
    return g.proto


class _Wiring:
    def __init__(self, g, op_type):
        self.g, self.op_type, self.signature = g, op_type, signature_of(op_type)
        self.after, self.readers = [], []
        self.attrs = {name: self.attribute(spec) for name, spec in self.signature.attrs.items() if self.needs(name)}

    def needs(self, name):
        is_worth_changing = re.match(r"(list\()?(int|bool|float|shape)", self.signature.attrs[name].type)
        return name not in self.signature.defaults or is_worth_changing or name == "component_types"

    def attribute(self, spec):
        if "func" in spec.type:
            function = self.g.function(spec.name, *_first_match(_BODIES, f"{self.op_type} {spec.name}"))
            return function if spec.type == "func" else (function, function)
        if spec.name == "output_types":
            return _first_match(_COMPONENTS, self.op_type, (I64,))
        if spec.name == "output_shapes":
            return ELEMENTS[spec.name] * len(_first_match(_COMPONENTS, self.op_type, (I64,)))
        if spec.name in ("ksize", "strides"):
            return (1,) * (spec.minimum or 4)
        if spec.name in self.signature.defaults and "Queue" not in self.op_type:
            return self.signature.defaults[spec.name]
        if spec.allowed:
            is_index = re.search("ind|shape|seed|pad|arg|num|split|^S$", spec.name, re.IGNORECASE)
            chosen = next((item for item in (I64 if is_index else F32, I32) if item in spec.allowed), spec.allowed[0])
            return (chosen,) if spec.type.startswith("list") else chosen
        is_captured = spec.type.startswith("list") and re.search("args$|arguments|captured", spec.name)
        return () if is_captured else self.signature.defaults.get(spec.name) or _ATTRIBUTES[spec.type]

    def add(self):
        g, operands = self.g, []
        for argument in self.signature.inputs:
            group = [self.operand(argument, dtype) for dtype in argument.dtypes(self.signature.defaults | self.attrs)]
            operands.append(group if argument.length_attr else group[0])
        results = g.op(self.op_type, *operands, after=self.after, **self.attrs)
        self.after = [g.proto.node[-1].name]
        for result in [] if isinstance(results, str) else results if isinstance(results, list) else [results]:
            self.consume(result)
        for read in self.readers:
            read()
        g.op("Identity", g.const(0), after=self.after, name="y")

    def operand(self, argument, dtype):
        g, name = self.g, argument.name
        if dtype == VARIANT:
            return self.variant()
        if dtype == RESOURCE or argument.is_ref or (name == "handle" and dtype == STRING):
            return self.handle(name, is_old=dtype == STRING)
        if dtype == STRING:
            return g.const(encoded_for(self.op_type, name), object)
        return g.const(_first_match(_VALUES, f"{self.op_type} {name}", 2), dtype.numpy)

    def variant(self):
        g = self.g
        if "TensorList" in self.op_type:
            return g.op("TensorListFromTensor", g.const(ROWS, np.int64), g.const([2], np.int32))
        if "Optional" in self.op_type:
            return g.op("OptionalFromValue", [g.const(1, np.int64)])
        if "Ragged" in self.op_type:
            return g.op(
                "RaggedTensorToVariant", [g.const([0, 1, 2], np.int64)], g.const(ROWS, np.int64), batched_input=True
            )
        if "Unbatch" in self.op_type or "Rebatch" in self.op_type:
            return g.op("TensorDataset", [g.const(ROWS, np.int64)], output_shapes=(shape_attr([2, 2]),))
        if re.search("Padded|DenseToSparse", self.op_type):
            return g.op("TensorSliceDataset", [g.const(ROWS * 2, np.int64)], output_shapes=(shape_attr([2]),))
        if "ParseExample" in self.op_type or "TFRecord" in self.op_type:
            return g.op("TensorSliceDataset", [g.const([b"", b""], object)], output_shapes=(shape_attr([]),))
        if "Table" in self.op_type:
            return g.op("TensorSliceDataset", [g.const([1, 2], np.int64)] * 2, output_shapes=(shape_attr([]),) * 2)
        return _counting(g, g.const(7, np.int64))

    def handle(self, name, is_old):
        """A resource with something in it, which is read again after the op."""
        g, version = self.g, "" if is_old else "V2"
        if "reader" in name:
            return g.op("IdentityReaderV2")
        if "queue" in name or "Queue" in self.op_type:
            dtype = STRING if "Reader" in self.op_type else I64
            queue = g.op(f"FIFOQueue{version}", component_types=(dtype,), shapes=(shape_attr([]),))
            items = g.const([b"1", b"2", b"3"] if dtype == STRING else [1, 2, 3], dtype.numpy)
            self.after = [g.op(f"QueueEnqueueMany{version}", queue, [items], after=self.after)]
            return queue
        if "table" in name:
            kind = "MutableHashTable" if "Lookup" in self.op_type else "HashTable"
            table = g.op(f"{kind}{version}", key_dtype=I64, value_dtype=I64)
            self.readers.append(lambda: g.op(f"LookupTableSize{version}", table, after=self.after))
            return table
        if "TensorArray" in self.op_type:
            array = g.op("TensorArrayV2" if is_old else "TensorArrayV3", g.const(2, np.int32), dtype=I64)
            array, flow = (array, g.const(0)) if is_old else array
            if re.search("Read|Gather|Concat", self.op_type):
                rows = g.const([0, 1], np.int32), g.const(ROWS, np.int64)
                self.after = [g.op(f"TensorArrayScatterV{3 - is_old}", array, *rows, flow)]
            return array
        if "Stack" in self.op_type:
            stack = g.op("StackV2", g.const(3, np.int32), elem_type=I64)
            self.after = [g.op("StackPushV2", stack, g.const(1, np.int64))]
            return stack
        if "Iterator" in self.op_type:
            iterator = g.op("AnonymousIteratorV3", **ELEMENTS)
            self.after = [g.op("MakeIterator", _counting(g, g.const(3, np.int64)), iterator)]
            return iterator
        if "Dataset" in self.op_type:
            return g.op("DummySeedGenerator")
        dtype = self.attrs.get("dtype", self.attrs.get("T", F32))
        variable = g.resource_variable(name := f"{name}_{len(g.proto.node)}", ROWS, dtype.numpy)
        self.after.append(f"{name}/init")
        self.readers.append(lambda: g.read(variable, dtype, after=self.after))
        return variable

    def consume(self, result):
        g, made = self.g, self.op_type
        if result.dtype == VARIANT and "TensorList" in made:
            g.op("TensorListStack", result, g.const([2], np.int32), element_dtype=I64)
        elif result.dtype == VARIANT and "Optional" in made:
            g.op("OptionalGetValue", result, **ELEMENTS)
        elif result.dtype == VARIANT and "Dataset" in made:
            given = _first_match(_COMPONENTS, made, (I64,))
            elements = {"output_types": given, "output_shapes": ELEMENTS["output_shapes"] * len(given)}
            iterator = g.op("AnonymousIteratorV3", **elements)
            step = g.op("MakeIterator", result, iterator)
            for _ in range(2):
                g.op("IteratorGetNext", iterator, after=[step], **elements)
                step = g.proto.node[-1].name
            g.op("DatasetCardinality", result)
        elif result.dtype == RESOURCE and "Table" in made:
            keys = g.const([1, 3], np.int64)
            step = g.op("LookupTableImportV2", result, keys, keys)
            g.op("LookupTableFindV2", result, keys, g.const(0, np.int64), after=[step])
            g.op("LookupTableExportV2", result, Tkeys=I64, Tvalues=I64, after=[step])
        elif result.dtype == RESOURCE and "Queue" in made:
            step = g.op("QueueEnqueueManyV2", result, [g.const([1, 2], np.int64)])
            g.op("QueueDequeueUpToV2", result, g.const(1, np.int32), component_types=(I64,), after=[step])
        elif result.dtype.is_numeric or result.dtype == STRING:
            g.op("Identity", result)
        else:
            g.op("Size", result, out_type=element(np.int32))
