"""Many threads send tagged requests through batch ops, some of them malformed."""

import random
from functools import partial

import numpy as np

from graphkiln import errors
from support.engines import session_on, together
from support.graph_builder import Graph

LARGEST_REQUEST = 16
TABLE = np.arange(100, dtype=np.int64) * 1000


def _graph(form):
    g = Graph()
    tags, ids = g.placeholder("tags", None, np.int64), g.placeholder("ids", [None], np.int32)
    options = {"num_batch_threads": 2, "max_batch_size": LARGEST_REQUEST, "batch_timeout_micros": 300}
    options |= {"max_enqueued_batches": 1000, "allowed_batch_sizes": (4, 8) if form == "split" else (4, 16)}

    def body(f, tags, ids):
        looked_up = f.op("GatherV2", f.const(TABLE, np.int64), ids, f.const(0, np.int32))
        return [f.op("Neg", tags), looked_up]

    if form == "unbatch":
        *rows, index, own_id = g.batch([tags, ids], **options)
        return g, [g.op("Unbatch", y, index, own_id, timeout_micros=50_000_000) for y in body(g, *rows)]
    splits = {"enable_large_batch_splitting": form == "split"}
    return g, g.batch_function(body, [tags, ids], result_dtypes=[np.int64] * 2, **options, **splits)


def _request(rng, tag, form):
    """The two feeds, and the words of the error that they must get, if any."""
    rows = rng.randint(1, LARGEST_REQUEST)
    fault = rng.choice(["scalar", "unequal", "large", "index"]) if rng.random() < 0.05 else None
    if fault == "large":
        rows = LARGEST_REQUEST + 1 + tag % 50
    tags = tag * 1000 + np.arange(rows * (width := rng.choice([2, 2, 2, 3]))).reshape(rows, width)
    ids = np.int32([rng.randrange(len(TABLE)) for _ in range(rows)])
    if fault == "scalar":
        return tag, ids, "must have at least one dimension"
    if fault == "unequal":
        return tags, ids[1:], "must have equal 0th-dimension size"
    if fault == "large":
        return tags, ids, f"Task size {rows} is larger"
    # Between Batch and Unbatch one caller computes for all, so a bad index cannot be told apart there.
    if fault == "index" and form != "unbatch":
        ids[-1] = len(TABLE) + tag
        return tags, ids, f" = {ids[-1]} is not in"
    return tags, ids, None


def mismatches(form, target, threads, requests):
    """A line for each request that got anything but its own answer or its own error."""

    def send(tags_to_send):
        rng, wrong = random.Random(tags_to_send.start), []
        for tag in tags_to_send:
            tags, ids, complaint = _request(rng, tag, form)
            try:
                negated, looked_up = found = session.run(fetches, {"tags:0": tags, "ids:0": ids})
                is_right = not complaint and np.array_equal(negated, -tags) and np.array_equal(looked_up, TABLE[ids])
            except errors.OpError as error:
                found = repr(error)
                is_right = complaint and complaint in error.message and type(error) is errors.InvalidArgumentError
            if not is_right:
                wrong.append(f"request {tag}: {found}")
        return wrong

    g, fetches = _graph(form)
    with session_on(target, g) as session:
        senders = (partial(send, range(first, requests, threads)) for first in range(threads))
        return [line for lines in together(*senders, timeout=500) for line in lines]
