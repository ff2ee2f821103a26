"""What a MetaGraphDef says about its graph: tags, signatures, assets and how to initialise it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PureWindowsPath

from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.ports import SPARSE_PARTS, ragged_parts
from graphkiln.frontend.tensorflow.file import SAVED_MODEL, TensorFlowFile
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError

_DEFAULT_SIGNATURE = "serving_default"
HUB_SIGNATURE = "default"
_INIT_SIGNATURE = "__saved_model_init_op"
_SPARSE_SPEC, _RAGGED_SPEC = 1, 3


@dataclass(frozen=True)
class SignatureDef:
    """Tensor names by key. A sparse or ragged tensor has one entry for each of its parts, such as `key.values`."""

    name: str
    inputs: dict[str, str]
    outputs: dict[str, str]


def select_graph(file: TensorFlowFile, tags: str | Iterable[str] | None) -> tuple[GraphIndex, Proto | None]:
    """The graph with these tags, and the MetaGraphDef around it if there is one."""
    if not file.meta_graphs:
        return file.graph, None
    meta = file.meta_graphs[0]
    if file.kind == SAVED_MODEL and (tags is not None or len(file.meta_graphs) > 1):
        offers = [set(meta.meta_info_def.tags) for meta in file.meta_graphs]
        if tags is None:  # a Hub module's graph for inference has no tags
            tags = () if set() in offers and {"serve"} not in offers else "serve"
        wanted = set(tags.split(",") if isinstance(tags, str) else tags) - {""}
        matching = [meta for meta, offer in zip(file.meta_graphs, offers) if offer == wanted]
        if not matching:
            offered = " and ".join(str(sorted(offer)) for offer in offers)
            raise NotFoundError(f"{file.label}: no graph has the tags {sorted(wanted)}; it has {offered}")
        meta = matching[0]
    return GraphIndex(meta.graph_def), meta


def signatures(meta: Proto | None) -> dict[str, SignatureDef]:
    """Those that can be called, by name."""
    protos = {} if meta is None else meta.signature_def
    names = sorted(name for name in protos if not name.startswith("__saved_model_"))
    return {name: SignatureDef(name, _tensors(protos[name].inputs), _tensors(protos[name].outputs)) for name in names}


def _tensors(infos: Proto) -> dict[str, str]:
    tensors = {}
    for key in sorted(infos):
        info = infos[key]
        if info.HasField("coo_sparse"):
            for part in SPARSE_PARTS:
                tensors[f"{key}.{part}"] = getattr(info.coo_sparse, f"{part}_tensor_name")
        elif info.HasField("composite_tensor"):
            components, kind = info.composite_tensor.components, info.composite_tensor.type_spec.type_spec_class
            names = {_SPARSE_SPEC: SPARSE_PARTS, _RAGGED_SPEC: ragged_parts(len(components) - 1)}.get(kind, ())
            for position, component in enumerate(components):
                tensors |= _tensors(
                    {f"{key}.{names[position] if len(names) == len(components) else position}": component}
                )
        else:
            tensors[key] = info.name
    return tensors


def select_signature(
    file: TensorFlowFile, meta: Proto | None, name: str | None, *, required: bool
) -> SignatureDef | None:
    """The signature called `name`, or the default. Unless `required`, it is no error to have several and no default."""
    available = signatures(meta)
    if name is not None:
        if name not in available:
            offered = ", ".join(available) or "none"
            raise NotFoundError(f"{file.label}: there is no signature named '{name}'; it has {offered}")
        return available[name]
    if _DEFAULT_SIGNATURE in available:
        return available[_DEFAULT_SIGNATURE]
    if len(available) > 1 and required:
        if HUB_SIGNATURE in available:
            return available[HUB_SIGNATURE]
        raise InvalidArgumentError(f"{file.label}: choose a signature from {', '.join(available)}")
    return next(iter(available.values())) if len(available) == 1 else None


def init_nodes(meta: Proto) -> list[str]:
    """The nodes that a loader runs once the variables are restored."""
    if _INIT_SIGNATURE in meta.signature_def:
        return list(_tensors(meta.signature_def[_INIT_SIGNATURE].outputs).values())
    for collection in ("saved_model_main_op", "legacy_init_op"):
        if collection in meta.collection_def:
            return list(meta.collection_def[collection].node_list.value)
    return []


def local_initializers(meta: Proto) -> list[str]:
    """The nodes that set up what no checkpoint holds: local variables and tables."""
    tables = meta.collection_def.get("table_initializer")
    variables = _variable_defs(meta, "local_variables")
    return [*(variable.initializer_name for variable in variables), *(tables.node_list.value if tables else ())]


def saved_variables(meta: Proto) -> dict[str, tuple[str, str]]:
    """By node, the key and the slice under which a default `tf.train.Saver` keeps each global variable."""
    places = {}
    for variable in _variable_defs(meta, "variables"):
        node, part = TensorName.parse(variable.variable_name).node, variable.save_slice_info_def
        extents = ":".join(f"{start},{length}" for start, length in zip(part.var_offset, part.var_shape))
        places[node] = part.full_name or node, " ".join([*map(str, part.full_shape), extents])
    return places


def _variable_defs(meta: Proto, collection: str) -> list[Proto]:
    listed = meta.collection_def.get(collection)
    try:
        return list(map(message_class("VariableDef").FromString, listed.bytes_list.value if listed else ()))
    except DecodeError:
        raise DataLossError(f"the model's collection '{collection}' is damaged") from None


def assets(meta: Proto) -> dict[str, str]:
    """The place of each asset's file in `assets/`, by the tensor that is fed its path."""
    listed = list(meta.asset_file_def)
    if not listed and "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        listed = [message_class("AssetFileDef").FromString(item.value) for item in packed]
    return {asset.tensor_info.name: asset_place(asset.filename) for asset in listed}


def asset_place(filename: str) -> str:
    """A subfolder is kept, but of a path that would lead out of `assets/` only the last part is."""
    path = PureWindowsPath(filename)  # it knows both separators, so a model means the same on every system
    return path.name if path.anchor or ".." in path.parts else filename
