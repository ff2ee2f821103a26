"""TensorFlow's protobuf messages, in a descriptor pool of our own so that TensorFlow can share the process."""

from __future__ import annotations

import functools
import re
from collections.abc import Container, Mapping
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from graphkiln._formats.data_types import ENUM_NUMBERS

Proto: TypeAlias = Any
"""A message of a class made at run time, whose fields a type checker cannot know."""

_PACKAGE = "graphkiln.tensorflow"

# A field is name:type=number. `*type` repeats, `key>type` is a map, and `|type` belongs to the message's one oneof.
_MESSAGES = {
    "GraphDef": """node:*NodeDef=1 library:FunctionDefLibrary=2 version:int32=3 versions:VersionDef=4
        debug_info:GraphDebugInfo=5""",
    "NodeDef": """name:string=1 op:string=2 input:*string=3 device:string=4 attr:string>AttrValue=5
        experimental_debug_info:NodeDebugInfo=6 experimental_type:FullTypeDef=7""",
    "VersionDef": "producer:int32=1 min_consumer:int32=2 bad_consumers:*int32=3",
    "AttrValue": """list:|ListValue=1 s:|bytes=2 i:|int64=3 f:|float=4 b:|bool=5 type:|DataType=6
        shape:|TensorShapeProto=7 tensor:|TensorProto=8 placeholder:|string=9 func:|NameAttrList=10""",
    "ListValue": """s:*bytes=2 i:*int64=3 f:*float=4 b:*bool=5 type:*DataType=6 shape:*TensorShapeProto=7
        tensor:*TensorProto=8 func:*NameAttrList=9""",
    "NameAttrList": "name:string=1 attr:string>AttrValue=2",
    "TensorShapeProto": "dim:*Dim=2 unknown_rank:bool=3",
    "Dim": "size:int64=1 name:string=2",
    "TensorProto": """dtype:DataType=1 tensor_shape:TensorShapeProto=2 version_number:int32=3 tensor_content:bytes=4
        float_val:*float=5 double_val:*double=6 int_val:*int32=7 string_val:*bytes=8 scomplex_val:*float=9
        int64_val:*int64=10 bool_val:*bool=11 dcomplex_val:*double=12 half_val:*int32=13
        resource_handle_val:*ResourceHandleProto=14 variant_val:*VariantTensorDataProto=15 uint32_val:*uint32=16
        uint64_val:*uint64=17 float8_val:bytes=18""",
    "ResourceHandleProto": """device:string=1 container:string=2 name:string=3 hash_code:uint64=4
        maybe_type_name:string=5 dtypes_and_shapes:*DtypeAndShape=6""",
    "DtypeAndShape": "dtype:DataType=1 shape:TensorShapeProto=2",
    "VariantTensorDataProto": "type_name:string=1 metadata:bytes=2 tensors:*TensorProto=3",
    "FullTypeDef": "type_id:FullTypeId=1 args:*FullTypeDef=2 s:|string=3 i:|int64=4",
    "NodeDebugInfo": "original_node_names:*string=1 original_func_names:*string=2",
    "GraphDebugInfo": """files:*string=1 traces:string>StackTrace=2 frames_by_id:fixed64>FileLineCol=4
        name_to_trace_id:string>fixed64=5 traces_by_id:fixed64>StackTrace=6""",
    "FileLineCol": "file_index:int32=1 line:int32=2 col:int32=3 func:string=4 code:string=5",
    "StackTrace": "file_line_cols:*FileLineCol=1 frame_id:*fixed64=2",
    "FunctionDefLibrary": "function:*FunctionDef=1 gradient:*GradientDef=2 registered_gradients:*RegisteredGradient=3",
    "FunctionDef": """signature:OpDef=1 node_def:*NodeDef=3 ret:string>string=4 attr:string>AttrValue=5
        control_ret:string>string=6 arg_attr:uint32>ArgAttrs=7 resource_arg_unique_id:uint32>uint32=8""",
    "ArgAttrs": "attr:string>AttrValue=1",
    "GradientDef": "function_name:string=1 gradient_func:string=2",
    "RegisteredGradient": "gradient_func:string=1 registered_op_type:string=2",
    "OpList": "op:*OpDef=1",
    "OpDef": """name:string=1 input_arg:*ArgDef=2 output_arg:*ArgDef=3 attr:*AttrDef=4 summary:string=5
        description:string=6 deprecation:OpDeprecation=8 is_aggregate:bool=16 is_stateful:bool=17
        is_commutative:bool=18 allows_uninitialized_input:bool=19 control_output:*string=20
        is_distributed_communication:bool=21""",
    "ArgDef": """name:string=1 description:string=2 type:DataType=3 type_attr:string=4 number_attr:string=5
        type_list_attr:string=6 handle_data:*DtypeAndShape=7 is_ref:bool=16 experimental_full_type:FullTypeDef=17""",
    "AttrDef": """name:string=1 type:string=2 default_value:AttrValue=3 description:string=4 has_minimum:bool=5
        minimum:int64=6 allowed_values:AttrValue=7""",
    "OpDeprecation": "version:int32=1 explanation:string=2",
    "SavedModel": "saved_model_schema_version:int64=1 meta_graphs:*MetaGraphDef=2",
    "MetaGraphDef": """meta_info_def:MetaInfoDef=1 graph_def:GraphDef=2 saver_def:SaverDef=3
        collection_def:string>CollectionDef=4 signature_def:string>SignatureDef=5 asset_file_def:*AssetFileDef=6
        object_graph_def:SavedObjectGraph=7""",
    "SavedObjectGraph": "nodes:*SavedObject=1 concrete_functions:string>SavedConcreteFunction=2",
    "SavedObject": """children:*ObjectReference=1 slot_variables:*SlotVariableReference=3 user_object:|SavedUserObject=4
        asset:|SavedAsset=5 function:|SavedFunction=6 variable:|SavedVariable=7
        bare_concrete_function:|SavedBareConcreteFunction=8 constant:|SavedConstant=9 resource:|SavedResource=10""",
    "ObjectReference": "node_id:int32=1 local_name:string=2",
    "SlotVariableReference": "original_variable_node_id:int32=1 slot_name:string=2 slot_variable_node_id:int32=3",
    "SavedUserObject": "identifier:string=1",
    "SavedAsset": "asset_file_def_index:int32=1",
    "SavedFunction": "concrete_functions:*string=1 function_spec:FunctionSpec=2",
    "SavedVariable": "dtype:DataType=1 shape:TensorShapeProto=2 trainable:bool=3 name:string=6",
    "SavedBareConcreteFunction": "concrete_function_name:string=1 function_spec:FunctionSpec=4",
    "SavedConstant": "operation:string=1",
    "SavedResource": "device:string=1",
    "SavedConcreteFunction": """bound_inputs:*int32=2 canonicalized_input_signature:StructuredValue=3
        output_signature:StructuredValue=4""",
    "FunctionSpec": "fullargspec:StructuredValue=1 is_method:bool=2",
    "StructuredValue": """none_value:|StructuredList=1 float64_value:|double=11 int64_value:|sint64=12
        string_value:|string=13 bool_value:|bool=14 tensor_shape_value:|TensorShapeProto=31
        tensor_dtype_value:|DataType=32 tensor_spec_value:|TensorSpecProto=33 type_spec_value:|StructuredSpec=34
        bounded_tensor_spec_value:|TensorSpecProto=35 list_value:|StructuredList=51 tuple_value:|StructuredList=52
        dict_value:|DictValue=53 named_tuple_value:|NamedTupleValue=54 tensor_value:|TensorProto=55
        numpy_value:|TensorProto=56""",
    "StructuredList": "values:*StructuredValue=1",
    "StructuredSpec": "type_spec_class:TypeSpecClass=1 type_state:StructuredValue=2 type_spec_class_name:string=3",
    "DictValue": "fields:string>StructuredValue=1",
    "NamedTupleValue": "name:string=1 values:*PairValue=2",
    "PairValue": "key:string=1 value:StructuredValue=2",
    "TensorSpecProto": "name:string=1 shape:TensorShapeProto=2 dtype:DataType=3",
    "MetaInfoDef": "stripped_op_list:OpList=2 tags:*string=4 tensorflow_version:string=5 stripped_default_attrs:bool=7",
    "SaverDef": """filename_tensor_name:string=1 save_tensor_name:string=2 restore_op_name:string=3
        version:CheckpointFormatVersion=7""",
    "CollectionDef": "node_list:|NodeList=1 bytes_list:|BytesList=2 any_list:|AnyList=5",
    "VariableDef": """variable_name:string=1 initializer_name:string=2 snapshot_name:string=3 is_resource:bool=5
        save_slice_info_def:SaveSliceInfoDef=4 initial_value_name:string=6 trainable:bool=7""",
    "SaveSliceInfoDef": "full_name:string=1 full_shape:*int64=2 var_offset:*int64=3 var_shape:*int64=4",
    "NodeList": "value:*string=1",
    "AnyList": "value:*Packed=1",
    "Packed": "type_url:string=1 value:bytes=2",
    "SignatureDef": """inputs:string>TensorInfo=1 outputs:string>TensorInfo=2 method_name:string=3
        defaults:string>TensorProto=4""",
    "TensorInfo": """name:|string=1 dtype:DataType=2 tensor_shape:TensorShapeProto=3 coo_sparse:|CooSparse=4
        composite_tensor:|CompositeTensor=5""",
    "CooSparse": "values_tensor_name:string=1 indices_tensor_name:string=2 dense_shape_tensor_name:string=3",
    "CompositeTensor": "type_spec:TypeSpecProto=1 components:*TensorInfo=2",
    "TypeSpecProto": "type_spec_class:int32=1",
    "Example": "features:Features=1",
    "Features": "feature:string>Feature=1",
    "Feature": "bytes_list:|BytesList=1 float_list:|FloatList=2 int64_list:|Int64List=3",
    "BytesList": "value:*bytes=1",
    "FloatList": "value:*float=1",
    "Int64List": "value:*int64=1",
    "AssetFileDef": "tensor_info:TensorInfo=1 filename:string=2",
    "BundleHeaderProto": "num_shards:int32=1 endianness:int32=2 version:VersionDef=3",
    "BundleEntryProto": """dtype:DataType=1 shape:TensorShapeProto=2 shard_id:int32=3 offset:int64=4 size:int64=5
        crc32c:fixed32=6 slices:*TensorSliceProto=7""",
    "TensorSliceProto": "extent:*Extent=1",
    "Extent": "start:int64=1 length:|int64=2",
    "SavedTensorSlices": "meta:SavedTensorSliceMeta=1 data:SavedSlice=2",
    "SavedTensorSliceMeta": "tensor:*SavedSliceMeta=1 versions:VersionDef=2",
    "SavedSliceMeta": "name:bytes=1 shape:TensorShapeProto=2 type:DataType=3 slice:*TensorSliceProto=4",
    "SavedSlice": "name:bytes=1 slice:TensorSliceProto=2 data:TensorProto=3",
    "ConvolutionDimensionNumbers": """input_batch:int64=1 input_feature:int64=2 input_spatial:*int64=3
        kernel_input_feature:int64=4 kernel_output_feature:int64=5 kernel_spatial:*int64=6
        output_batch:int64=7 output_feature:int64=8 output_spatial:*int64=9""",
    # XLA's, with the names that StableHLO's bindings give the same fields.
    "XlaDotDimensionNumbers": """lhs_contracting_dimensions:*int64=1 rhs_contracting_dimensions:*int64=2
        lhs_batching_dimensions:*int64=3 rhs_batching_dimensions:*int64=4""",
    "XlaConvolutionDimensionNumbers": """kernel_input_feature_dimension:int64=3 kernel_output_feature_dimension:int64=4
        kernel_spatial_dimensions:*int64=6 input_batch_dimension:int64=7 input_feature_dimension:int64=8
        output_batch_dimension:int64=9 output_feature_dimension:int64=10 input_spatial_dimensions:*int64=11
        output_spatial_dimensions:*int64=12""",
    "XlaGatherDimensionNumbers": """offset_dims:*int64=1 collapsed_slice_dims:*int64=2 start_index_map:*int64=3
        index_vector_dim:int64=4 operand_batching_dims:*int64=5 start_indices_batching_dims:*int64=6""",
    "XlaScatterDimensionNumbers": """update_window_dims:*int64=1 inserted_window_dims:*int64=2
        scattered_dims_to_operand_dims:*int64=3 index_vector_dim:int64=4 input_batching_dims:*int64=5
        scatter_indices_batching_dims:*int64=6""",
    "Summary": "value:*SummaryValue=1",
    "SummaryValue": """tag:bytes=1 simple_value:|float=2 histo:|HistogramProto=5
        node_name:bytes=7 tensor:|TensorProto=8 metadata:bytes=9""",
    "HistogramProto": """min:double=1 max:double=2 num:double=3 sum:double=4 sum_squares:double=5
        bucket_limit:*double=6 bucket:*double=7""",
}

_FULL_TYPES = """UNSET=0 VAR=1 ANY=2 PRODUCT=3 NAMED=4 FOR_EACH=20 CALLABLE=100 BOOL=200 UINT8=201 UINT16=202 UINT32=203
    UINT64=204 INT8=205 INT16=206 INT32=207 INT64=208 HALF=209 FLOAT=210 DOUBLE=211 COMPLEX64=212 COMPLEX128=213
    STRING=214 BFLOAT16=215 TENSOR=1000 ARRAY=1001 OPTIONAL=1002 LITERAL=1003 ENCODED=1004 SHAPE_TENSOR=1005
    DATASET=10102 RAGGED=10103 ITERATOR=10104 MUTEX_LOCK=10202 LEGACY_VARIANT=10203"""

_SPEC_CLASSES = """NO_SPEC=0 SPARSE_TENSOR_SPEC=1 INDEXED_SLICES_SPEC=2 RAGGED_TENSOR_SPEC=3 TENSOR_ARRAY_SPEC=4
    DATA_DATASET_SPEC=5 DATA_ITERATOR_SPEC=6 OPTIONAL_SPEC=7 PER_REPLICA_SPEC=8 VARIABLE_SPEC=9 ROW_PARTITION_SPEC=10
    REGISTERED_TYPE_SPEC=12 EXTENSION_TYPE_SPEC=13"""

_ENUMS = {
    "TypeSpecClass": {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", _SPEC_CLASSES)},
    "DataType": ENUM_NUMBERS,
    "CheckpointFormatVersion": {"LEGACY": 0, "V1": 1, "V2": 2},
    "FullTypeId": {f"TFT_{name}": int(number) for name, number in re.findall(r"(\w+)=(\d+)", _FULL_TYPES)},
}

_FIELD = re.compile(r"(\w+):(\*|\||\w+>)?(\w+)=(\d+)")
_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(
    message: descriptor_pb2.DescriptorProto, name: str, type_name: str, number: int, enums: Container[str]
) -> _Field:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if type_name[0].islower():
        field.type = getattr(_Field, f"TYPE_{type_name.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if type_name in enums else _Field.TYPE_MESSAGE
        field.type_name = f".{_PACKAGE}.{type_name}"
    return field


def _describe(message: descriptor_pb2.DescriptorProto, fields: str, enums: Container[str]) -> None:
    for name, mark, type_name, number in _FIELD.findall(fields):
        if mark.endswith(">"):
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _add_field(entry, "key", mark[:-1], 1, enums)
            _add_field(entry, "value", type_name, 2, enums)
            type_name = f"{message.name}.{entry.name}"
        field = _add_field(message, name, type_name, int(number), enums)
        if mark == "|":
            if not message.oneof_decl:
                message.oneof_decl.add(name="kind")
            field.oneof_index = 0
        elif mark:
            field.label = _Field.LABEL_REPEATED


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    return pool_with({}, {})


def pool_with(messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]]) -> descriptor_pool.DescriptorPool:
    """A new pool of TensorFlow's messages, and of more that are written in the same way."""
    enums = {**_ENUMS, **enums}
    file = descriptor_pb2.FileDescriptorProto(name="graphkiln/tensorflow.proto", package=_PACKAGE, syntax="proto3")
    for name, numbers in enums.items():
        enum = file.enum_type.add(name=name)
        for spelling, number in numbers.items():
            enum.value.add(name=spelling, number=number)
    for name, fields in {**_MESSAGES, **messages}.items():
        _describe(file.message_type.add(name=name), fields, enums)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


@functools.cache
def message_class(name: str) -> Any:
    """The class of the message that TensorFlow calls `name`."""
    return class_in(_pool(), name)


def class_in(pool: descriptor_pool.DescriptorPool, name: str) -> Any:
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The base-128 number at `position`, and the position after it. Raises `IndexError` if it is cut short."""
    value = shift = 0
    while True:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80 or shift >= 63:
            return value, position
        shift += 7


def varint(number: int) -> bytes:
    """The inverse of `read_varint`."""
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
