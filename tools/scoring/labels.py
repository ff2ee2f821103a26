"""Turns a classifier's scores into its best classes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphkiln.ir.attributes import Array, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError


@dataclass(frozen=True)
class Ranking:
    """Without `top`, a row has one class and not a list. An `offset` also says that the counts need not agree."""

    labels: Mapping[int, str]
    top: int | None
    offset: int | None

    def applied(self, outputs: Mapping[str, Array], *, has_rows: bool = True) -> dict[str, Array]:
        """Each output with a score for each class gives way to `label`, `class` and `score`."""
        rows = {name: x if has_rows or x.ndim > 1 else x[np.newaxis] for name, x in outputs.items()}
        counts = {name: math.prod(x.shape[1:]) for name, x in rows.items() if x.dtype.kind not in "Ocb"}
        counts = {name: count for name, count in counts.items() if count > 1 and count in rows[name].shape[1:]}
        if not counts:
            raise InvalidArgumentError("no output has a score for each of several classes; choose one with --output")
        if self.labels:
            counts = self._matching(counts)
        ranked: dict[str, Array] = {}
        for name, output in outputs.items():
            if name not in counts:
                ranked[name] = output
                continue
            prefix = f"{name.removesuffix(':0')}_" if len(outputs) > 1 else ""
            for part, values in self._best(rows[name].reshape(-1, counts[name])).items():
                ranked[prefix + part] = values if self.top else values[:, 0]
        return ranked

    def _matching(self, counts: Mapping[str, int]) -> dict[str, int]:
        first, end = min(self.labels), max(self.labels) + 1
        name = min(counts, key=lambda name: abs(counts[name] - end))
        if (extra := counts[name] - end) and self.offset is None:
            advice = {
                1: "if class 0 is a background that the file lacks, give --label-offset 1",
                -1: f"if class 0 is {self.labels.get(1, '')!r}, give --label-offset=-1",
            }.get(extra, "if they do belong together, --label-offset N adds N to each label's number")
            raise InvalidArgumentError(
                f"'{name}' has {counts[name]} classes, but the labels are numbered {first} to {end - 1}; {advice}"
            )
        return {other: count for other, count in counts.items() if count == counts[name]}

    def _best(self, scores: Array) -> dict[str, Array]:
        """Of equal scores, the first class. One without a label is called by its number."""
        classes = np.argsort(-scores.astype(np.float64), kind="stable")[:, : self.top or 1]
        best = {"class": classes, "score": np.take_along_axis(scores, classes, 1)}
        if not self.labels:
            return best
        names = [text_to_bytes(self.labels.get(i - (self.offset or 0), str(i))) for i in classes.ravel().tolist()]
        return {"label": np.array(names, object).reshape(classes.shape), **best}
