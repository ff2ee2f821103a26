"""Draws for the ops that parse Examples, with an encoder of their own that also writes the rarer wire forms."""

import math
import struct

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from support.op_draws.dice import INDICES, Fixed, draws
from support.op_draws.text import array_of, scalar, string, strings

DTYPES = (np.dtype(object), np.dtype("float32"), np.dtype("int64"))


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def feature(values, dtype, *, packed=True):
    kind = DTYPES.index(np.dtype(dtype)) + 1
    if kind == 1:
        return field(1, b"".join(field(1, value) for value in values))
    items = [struct.pack("<f", value) if kind == 2 else varint(int(value)) for value in values]
    if packed and items:
        return field(kind, field(1, b"".join(items)))
    return field(kind, b"".join((b"\x0d" if kind == 2 else b"\x08") + item for item in items))


def feature_map(number, entries):
    return field(number, b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in entries))


def values_of(d, dtype, shape):
    if dtype.kind == "O":
        return strings(d, shape)
    return d.tensor(shape, dtype, low=-(10 ** d.pick(1, 18)), high=10 ** d.pick(1, 18))


class Schema:
    """Some sparse, dense and ragged features."""

    def __init__(self, d, prefix, *, ragged, varying=False):
        self.d = d
        counts = {"sparse": d.int(0, 2), "dense": d.int(1, 2), "ragged": d.int(0, 2) * ragged}
        self.keys = {kind: [f"{prefix}{kind}é{i}" for i in range(count)] for kind, count in counts.items()}
        self.types = {kind: [d.pick(*DTYPES) for _ in keys] for kind, keys in self.keys.items()}
        self.shapes = [d.pick([], [2], [1, 3], *[[None], [None, 2]] * varying) for _ in self.keys["dense"]]
        self.splits = [np.dtype(d.pick(*INDICES)) for _ in self.keys["ragged"]]

    def defaults(self):
        pairs = zip(self.types["dense"], self.shapes)
        return [values_of(self.d, t, [] if None in s else s if self.d.flag(0.9) else [0]) for t, s in pairs]

    def _feature(self, dtype, shape):
        d = self.d
        count = math.prod(d.int(0, 3) if extent is None else extent for extent in shape) + d.flag(0.01)
        dtype = d.pick(*DTYPES) if count and d.flag(0.01) else dtype
        return feature(values_of(d, dtype, [count]), dtype, packed=d.flag(0.8))

    def entries(self, *, as_lists=False):
        d, found = self.d, [("other", b"" if as_lists else feature([string(self.d) * 40], object))]
        for kind, keys in self.keys.items():
            for key, dtype, shape in zip(keys, self.types[kind], self.shapes if kind == "dense" else [[None]] * 2):
                steps = [self._feature(dtype, shape) for _ in range(d.int(0, 3) if as_lists else 1)]
                found += [(key, b"".join(field(1, step) for step in steps) if as_lists else steps[0])] * d.flag(0.85)
        return [found[position] for position in d.rng.permutation(len(found))]

    def vectors(self):
        return [Fixed(np.array([key.encode() for key in keys], object)) for keys in self.keys.values()]

    def scalars(self):
        return [[Fixed(scalar(key.encode())) for key in self.keys[kind]] for kind in ("sparse", "dense")]

    def attrs(self, prefix="", *, keys=False, ragged=False):
        attrs = {"sparse_types": self.types["sparse"], "dense_shapes": self.shapes}
        attrs |= {"sparse_keys": self.keys["sparse"], "dense_keys": self.keys["dense"]} if keys else {}
        attrs |= {"ragged_value_types": self.types["ragged"], "ragged_split_types": self.splits} if ragged else {}
        return {prefix + name: value for name, value in attrs.items()}


NO_NAMES = Fixed(np.array([], object))


@draws("ParseExample ParseExampleV2 ParseSingleExample")
def parse_example(d):
    is_v2, is_single = d.op.endswith("V2"), "Single" in d.op
    schema = Schema(d, "", ragged=is_v2, varying=True)
    shape = [] if is_single or (is_v2 and d.flag(0.2)) else [d.pick(0, 1, 3, 5)]
    records = array_of(shape, lambda: feature_map(1, schema.entries()) if d.flag(0.98) else b"\x0a\x05ab")
    attrs = schema.attrs(keys=is_single, ragged=is_v2)
    if d.op == "ParseExample":
        return records, NO_NAMES, *schema.scalars(), schema.defaults(), attrs
    attrs["num_sparse"] = len(schema.keys["sparse"])
    return records, *[NO_NAMES, *schema.vectors()] * is_v2, schema.defaults(), attrs


@draws("ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample")
def parse_sequence_example(d):
    is_v2, is_single = d.op.endswith("V2"), "Single" in d.op
    shape = [] if is_single or (is_v2 and d.flag(0.3)) else [d.pick(1, 2, 4)]
    is_ragged = is_v2 and bool(shape)  # for one record, TensorFlow's outer splits are whatever the memory held
    context, lists = Schema(d, "c", ragged=is_ragged), Schema(d, "l", ragged=is_ragged)
    records = array_of(shape, lambda: feature_map(1, context.entries()) + feature_map(2, lists.entries(as_lists=True)))
    options = {"keys": not (is_v2 or is_single), "ragged": is_v2}
    attrs = context.attrs("context_", **options) | lists.attrs("feature_list_", **options)
    attrs["feature_list_dense_types"] = lists.types["dense"]
    flags = np.array([d.flag(0.9) for _ in lists.shapes])
    optional = [key for key, flag in zip(lists.keys["dense"], flags) if flag]
    if is_single:
        missing = Fixed(np.array([key.encode() for key in optional], object))
        return records, missing, *context.scalars(), *lists.scalars(), context.defaults(), Fixed(scalar(b"")), attrs
    attrs |= {"Ncontext_sparse": len(context.keys["sparse"]), "Nfeature_list_sparse": len(lists.keys["sparse"])}
    attrs["Nfeature_list_dense"] = len(lists.shapes)
    if is_v2:
        return records, NO_NAMES, *context.vectors(), *lists.vectors(), Fixed(flags), context.defaults(), attrs
    attrs |= {"Ncontext_dense": len(context.shapes), "feature_list_dense_missing_assumed_empty": optional}
    return records, NO_NAMES, context.defaults(), attrs


_FIELD_DTYPES = {
    "double": ["float64"], "float": ["float32", "float64"], "int64": ["int64"], "uint64": ["uint64"],
    "int32": ["int32", "int64"], "fixed64": ["uint64"], "fixed32": ["uint32", "uint64"], "bool": ["bool"],
    "string": [object], "bytes": [object], "uint32": ["uint32", "uint64"], "sfixed32": ["int32"],
    "sfixed64": ["int64"], "sint32": ["int32", "int64"], "sint64": ["int64"], "message": [object], "enum": ["int32"],
}  # fmt: skip


def random_message_type(d):
    """The attributes that describe it, its class, and the values that each field may have."""
    file = descriptor_pb2.FileDescriptorProto(name="drawn.proto", package="drawn", syntax=d.pick("proto2", "proto3"))
    file.enum_type.add(name="Enum", value=[{"name": "A", "number": 0}, {"name": "B", "number": 1}])
    file.message_type.add(name="Inner", field=[{"name": "n", "number": 1, "type": "TYPE_INT32"}])
    message, choices = file.message_type.add(name="Outer"), {}
    for number in {d.int(1, 20) for _ in range(4)}:
        kind, label = d.pick(*_FIELD_DTYPES), d.pick("LABEL_OPTIONAL", "LABEL_REPEATED")
        field = message.field.add(name=f"x{number}", number=number, type=f"TYPE_{kind.upper()}", label=label)
        if kind in ("message", "enum"):
            field.type_name = ".drawn.Enum" if kind == "enum" else ".drawn.Inner"
        elif file.syntax == "proto2" and label == "LABEL_OPTIONAL" and d.flag():
            field.default_value = "true" if kind == "bool" else "7"
        dtype = np.dtype(d.pick(*_FIELD_DTYPES[kind]))
        values = [b"", b"\x08\x01", b"\x08\x7f"] if dtype.kind == "O" else [0, 1, 1 << 30, -5 * (dtype.kind != "u")]
        choices[field.name] = np.array(values[:2] if kind == "enum" else values, dtype)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    source = b"bytes://" + descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
    attrs = {"message_type": "drawn.Outer", "descriptor_source": source, "field_names": list(choices)}
    return attrs, message_factory.GetMessageClass(pool.FindMessageTypeByName("drawn.Outer")), choices


@draws("EncodeProto")
def encode_proto(d):
    (attrs, outer, choices), shape = random_message_type(d), d.shape(1, 2, empty=0)
    most = [3 if isinstance(field.default_value, list) else 1 for field in outer.DESCRIPTOR.fields]
    sizes = np.stack([d.tensor(shape, "int32", low=0, high=count) for count in most], -1)
    return (
        sizes,
        [values[d.tensor((*shape, 3), "int32", low=0, high=len(values) - 1)] for values in choices.values()],
        attrs,
    )


@draws("DecodeProtoV2")
def decode_proto(d):
    (attrs, outer, choices), is_text = random_message_type(d), d.flag(0.2)

    def record():
        message = outer()
        for field, values in zip(outer.DESCRIPTOR.fields, choices.values()):
            drawn = [d.pick(*values.tolist()) for _ in range(d.int(0, 3))]
            if field.message_type:
                drawn = list(map(message_factory.GetMessageClass(field.message_type).FromString, drawn))
            if drawn:
                message.MergeFrom(outer(**{field.name: drawn if isinstance(field.default_value, list) else drawn[0]}))
        return str(message).encode() if is_text else message.SerializeToString()

    def merged():
        return record() + d.pick(b"", record()) + b"\n" * d.flag(0.02)

    records = array_of(d.shape(0, 2, empty=0), record if is_text else merged)
    options = {"message_format": "text" if is_text else "binary", "sanitize": d.flag(0.3)}
    return records, attrs | options | {"output_types": [values.dtype for values in choices.values()]}
