"""What a MetaGraphDef says about its graph: tags, signatures, assets and how to initialise it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from graphkiln.dialects.tf.schema import Proto, message_class
from graphkiln.frontend.files import SAVED_MODEL, ModelFile
from graphkiln.frontend.graph_index import GraphIndex
from graphkiln.frontend.ports import SPARSE_PARTS, ragged_parts
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError

_DEFAULT_SIGNATURE = "serving_default"
_INIT_SIGNATURE = "__saved_model_init_op"
_SPARSE_SPEC, _RAGGED_SPEC = 1, 3


@dataclass(frozen=True)
class SignatureDef:
    """Tensor names by key. A sparse or ragged tensor has one entry for each of its parts, such as `key.values`."""

    name: str
    inputs: dict[str, str]
    outputs: dict[str, str]


def select_graph(file: ModelFile, tags: str | Iterable[str] | None) -> tuple[GraphIndex, Proto | None]:
    """The graph with these tags, and the MetaGraphDef around it if there is one."""
    if not file.meta_graphs:
        return file.graph, None
    meta = file.meta_graphs[0]
    if file.kind == SAVED_MODEL and (tags is not None or len(file.meta_graphs) > 1):
        wanted = {"serve"} if tags is None else set(tags.split(",") if isinstance(tags, str) else tags)
        matching = [meta for meta in file.meta_graphs if set(meta.meta_info_def.tags) == wanted]
        if not matching:
            offered = " and ".join(str(sorted(meta.meta_info_def.tags)) for meta in file.meta_graphs)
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


def select_signature(file: ModelFile, meta: Proto | None, name: str | None, *, required: bool) -> SignatureDef | None:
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


def assets(meta: Proto) -> dict[str, str]:
    """The name of each asset's file, by the tensor that is fed its path."""
    listed = list(meta.asset_file_def)
    if not listed and "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        listed = [message_class("AssetFileDef").FromString(item.value) for item in packed]
    return {asset.tensor_info.name: asset.filename for asset in listed}
