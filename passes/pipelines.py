"""The named pipelines. Importing this module registers every pass."""

from __future__ import annotations

import importlib
import pkgutil

from graphkiln.ir.pass_manager import register_pipeline
from graphkiln.passes import autodiff, loop, prim, tf

for _level in (tf, prim, autodiff, loop):
    for _module in pkgutil.walk_packages(_level.__path__, f"{_level.__name__}."):
        importlib.import_module(_module.name)

# What `gk.import_graphdef` and `graphkiln translate` run. The result is still a TensorFlow graph.
register_pipeline(
    "tf-standard-pipeline", ["prune-graph", "follow-inplace-updates", "flatten-graph", "inline", "infer-shapes"]
)

# From an imported graph to the flat functions that `lower-to-prim` takes.
register_pipeline(
    "tf-prepare",
    [
        "prune-graph",
        "name-resources",
        "thaw-constants",
        "lift-control-flow",
        "follow-inplace-updates",
        "lower-batch-ops",
        "split-queue-ops",
        "flatten-graph",
        "inline",
        "lower-ref-variables",
        "resolve-handles",
        "drop-write-backs",
        "fold-dilations",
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
        "expand-cubes",
        "simplify-mish",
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

# From clean primitives to the kernels and buffers that a backend turns into code.
register_pipeline(
    "cpu-kernels",
    [
        "target-cpu",
        "quantize",
        "fuse-attention",
        "pack-weights",
        "shorten-sorts",
        "split-reductions",
        "fuse",
        "turn-short-rows",
        "fuse-depth-first",
        "schedule",
        "plan-buffers{borrow}",
    ],
)
register_pipeline(
    "gpu-kernels",
    [
        "target-gpu",
        "quantize",
        "expand-composites",
        "count-iterations",
        "fuse-attention",
        "tile-contractions",
        "spread-reductions",
        "fuse",
        "schedule",
        "plan-buffers",
    ],
)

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
        "expand-composites",
        "cse",
        "canonicalize",
        "dce",
        "raise-to-tf",
    ],
)
