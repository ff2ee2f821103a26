"""The protobuf messages of boosted trees, and the parts of Yggdrasil's that a decision forest needs to predict."""

from __future__ import annotations

from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, class_in, pool_with
from graphkiln.ir.errors import InvalidArgumentError

_BOOSTED_TREES = {
    "TreeEnsemble": "trees:*Tree=1 tree_weights:*float=2 tree_metadata:*TreeMetadata=3 growing_metadata:Growth=4",
    "Tree": "nodes:*Node=1",
    "Node": """leaf:|Leaf=1 bucketized_split:|BucketizedSplit=2 categorical_split:|CategoricalSplit=3
        dense_split:|Unread=4 metadata:NodeMetadata=777""",
    "NodeMetadata": "gain:float=1 original_leaf:Leaf=2",
    "Leaf": "vector:|FloatList=1 sparse_vector:|Unread=2 scalar:float=3",
    "BucketizedSplit": """feature_id:int32=1 threshold:int32=2 left_id:int32=3 right_id:int32=4 dimension_id:int32=5
        default_direction:int32=6""",
    "CategoricalSplit": "feature_id:int32=1 value:int32=2 left_id:int32=3 right_id:int32=4 dimension_id:int32=5",
    "TreeMetadata": "num_layers_grown:int32=2 is_finalized:bool=3 post_pruned_nodes_meta:*PrunedNode=4",
    "PrunedNode": "new_node_id:int32=1 logit_change:*float=2",
    "Growth": """num_trees_attempted:int64=1 num_layers_attempted:int64=2 last_layer_node_start:int32=3
        last_layer_node_end:int32=4""",
}
# A field whose default is not zero is alone in a oneof, which tells whether it is there.
_YGGDRASIL = {
    "ModelHeader": "name:bytes=1 task:int32=2 label:int32=3 input_features:*int32=5 gives_probabilities:|bool=8",
    "DataSpecification": "columns:*Column=1",
    "Column": "type:int32=1 name:bytes=2 categorical:Categories=6 discretized:FloatList=8",
    "Categories": "count:int64=2 are_integers:bool=5 items:*Category=7",
    "Category": "key:bytes=1 value:CategoryIndex=2",
    "CategoryIndex": "index:int64=1",
    "BoostingHeader": """shards:int32=1 trees:int64=2 loss:int32=3 initial_predictions:*float=4 trees_per_round:|int32=5
        node_format:bytes=7 gives_logits:bool=9""",
    "BaggingHeader": "shards:int32=1 trees:int64=2 winner_takes_all:|bool=3 node_format:bytes=7",
    "ForestNode": "classifier:ClassLeaf=1 regressor:NumberLeaf=2 split:ForestSplit=3",
    "ClassLeaf": "top_value:int32=1 distribution:Distribution=2",
    "Distribution": "counts:*double=1 sum:double=2",
    "NumberLeaf": "top_value:float=1",
    "ForestSplit": "if_missing:bool=1 attribute:int32=2 condition:Condition=3",
    "Condition": """missing:|Unread=1 higher:|Higher=2 true:|Unread=3 contains:|Int64List=4 bitmap:|Bitmap=5
        discretized_higher:|CategoryIndex=6 oblique:|Unread=7 vector_sequence:|Unread=8""",
    "Higher": "threshold:float=1",
    "Bitmap": "bits:bytes=1",
}
_POOL = pool_with({"Unread": "", **_BOOSTED_TREES, **_YGGDRASIL}, {})


def parsed(name: str, data: bytes, what: str) -> Proto:
    try:
        return class_in(_POOL, name).FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"Unable to parse {what}.") from None
