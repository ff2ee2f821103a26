"""The named pipelines. Importing this module registers every pass."""

from __future__ import annotations

from graphkiln.ir.pass_manager import register_pipeline
from graphkiln.passes import (  # noqa: F401
    apply_transforms,
    auto_mixed_precision,
    canonicalize,
    check_placement,
    count_iterations,
    cse,
    dce,
    flatten_graph,
    fold_casts,
    fold_scales,
    fuse,
    fuse_attention,
    hoist_invariants,
    hoist_projections,
    hoist_strides,
    infer_shapes,
    inline,
    lift_control_flow,
    lower_batch_ops,
    lower_ref_variables,
    lower_to_prim,
    name_resources,
    pack_weights,
    plan_buffers,
    prune_graph,
    raise_to_tf,
    resolve_handles,
    split_queue_ops,
    split_reductions,
    spread_reductions,
    tile_contractions,
    use_older_ops,
)

# What `gk.import_graphdef` and `graphkiln translate` run. The result is still a TensorFlow graph.
register_pipeline("tf-standard-pipeline", ["prune-graph", "flatten-graph", "inline", "infer-shapes"])

# From an imported graph to the flat functions that `lower-to-prim` takes.
register_pipeline(
    "tf-prepare",
    [
        "prune-graph",
        "name-resources",
        "lift-control-flow",
        "lower-batch-ops",
        "split-queue-ops",
        "flatten-graph",
        "inline",
        "lower-ref-variables",
        "resolve-handles",
        "attach-derivatives",
    ],
)

# From freshly lowered primitives to what the backends take.
register_pipeline(
    "prim-cleanup",
    [
        "apply-transforms",
        "cse",
        "canonicalize",
        "fold-scales",
        "fold-casts",
        "hoist-strides",
        "hoist-invariants",
        "hoist-projections",
        "cse",
        "dce",
    ],
)

register_pipeline("tf-to-prim", ["tf-prepare", "lower-to-prim", "prim-cleanup"])

# From a traced function that asks for gradients or maps, to TensorFlow ops that compute them.
register_pipeline(
    "tf-export-transforms",
    [
        "inline",
        "resolve-handles",
        "infer-shapes",
        "attach-derivatives",
        "keep-host-ops",
        "lower-to-prim",
        "apply-transforms",
        "cse",
        "canonicalize",
        "dce",
        "raise-to-tf",
    ],
)
