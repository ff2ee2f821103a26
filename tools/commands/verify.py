"""`graphkiln verify`: checks a compiled model against TensorFlow, recorded results or the reference backend."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import graphkiln
from graphkiln._build import prepared_model
from graphkiln.frontend.keras.reading import KerasFile
from graphkiln.frontend.names import canonical_name
from graphkiln.frontend.ports import pinned_value
from graphkiln.frontend.readers import load_model, read_model
from graphkiln.frontend.selection import LoadedModel, Selection
from graphkiln.frontend.source import ModelFile
from graphkiln.frontend.tensorflow.file import GRAPH_DEF, SAVED_MODEL, TensorFlowFile
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.runtime.feeds import as_feed
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.loading import given_inputs, input_options, read_feeds
from graphkiln.tools.model_options import compile_options, what_and_how
from graphkiln.tools.oracles import has_tensorflow, run_in_tensorflow
from graphkiln.tools.readers.tensor_files import read_archive
from graphkiln.tools.reports.divergence import PROBE, Tolerance, first_divergence, probe, probe_inputs
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.streams import read_source

_PERMISSIONS = ("allow_read", "allow_write", "trust_ir", "py_funcs")
_HOW = ("target", "arch", "tf32", "amp", "numerics", "threads")
"""The options that say how to compile. The others say what."""


@click.command("verify")
@click.argument("model")
@input_options
@click.option("--against", type=click.Choice(["tensorflow", "reference"]), help="TensorFlow if it is installed.")
@click.option(
    "--recorded", metavar="FILE.npz", help="Expected results, by name or as out_0, ...; in_0, ... are inputs."
)
@click.option("--rtol", type=click.FloatRange(0), default=1e-3, show_default=True, help="Relative to each value.")
@click.option("--atol", type=click.FloatRange(0), default=1e-4, show_default=True, help="Relative to the largest.")
@compile_options
def command(
    model: str, inputs: tuple[str, ...], reading: Reading, against: str | None, recorded: str | None,
    rtol: float, atol: float, options: dict[str, Any],
) -> None:  # fmt: skip
    """Check MODEL's results, and name the first node that diverges. Inputs that are not given are random."""
    how = {name: options.pop(name) for name in _HOW if name in options}
    files: dict[str, Any] = {name: options.pop(name) for name in _PERMISSIONS if name in options}
    against = against or ("tensorflow" if has_tensorflow() else "reference")
    if against == "reference" == how.get("target") and not recorded:
        raise click.UsageError("the reference backend cannot be checked against itself; give --recorded")
    given, records = given_inputs(inputs), read_archive(recorded) if recorded else {}
    file = read_model(read_source(model) if model == "-" else Path(model))
    options["inputs"] = list(given) or None
    compiled = graphkiln.compile(file, **options, **how, **files)
    loaded = prepared_model(file, *what_and_how(options | files))
    given = given or {port.name: records.get(f"in_{i}", "random") for i, port in enumerate(loaded.inputs)}
    values = read_feeds(compiled.inputs, given, reading).values()
    arrays = [as_feed(x, port.type, port.name) for x, port in zip(values, loaded.inputs)]
    check = _Check(file, loaded, arrays, options, how, files, against, Tolerance(rtol, atol))
    got = compiled.run(dict(zip(given, arrays)))
    expected = _recorded_results(recorded, records, loaded) if recorded else check.expected()
    differences = [check.tolerance.difference(*pair) for pair in zip(got, expected)]
    click.echo(printable(f"against {recorded or against}"))
    for port, difference in zip(loaded.outputs, differences):
        click.echo(printable(f"{port.name}  {difference or 'agrees'}"))
    for value, difference in zip(loaded.module.main.results, differences):
        if difference:
            click.echo(printable(check.locate(value)))
            raise click.exceptions.Exit(1)


def _recorded_results(path: str, records: Mapping[str, Array], loaded: LoadedModel) -> list[Array]:
    by_name = {name if re.fullmatch(r"out_\d+", name) else canonical_name(name): x for name, x in records.items()}
    results = []
    for position, port in enumerate(loaded.outputs):
        key = next((key for key in (canonical_name(port.name), port.tensor, f"out_{position}") if key in by_name), None)
        if key is None:
            raise InvalidArgumentError(f"{path} has no '{port.name}' or 'out_{position}'; it has {', '.join(records)}")
        results.append(by_name[key])
    return results


@dataclass
class _Check:
    file: ModelFile
    loaded: LoadedModel
    arrays: list[Array]
    selection: dict[str, Any]
    how: dict[str, Any]
    files: dict[str, Any]
    against: str
    tolerance: Tolerance

    def expected(self) -> list[Array]:
        if self.against == "reference":
            return self._run(self.file, self.selection, {"target": "reference"})
        # TensorFlow gets other files as we have read them.
        if isinstance(self.file, KerasFile):  # whose state is set up by `init`, which a prepared model has lost
            module = load_model(self.file, Selection(**self.selection)).module
            init = ["init"] * ("init" in module.functions)
            given = dict(zip(probe_inputs(module), self.arrays))
            return [run_in_tensorflow(probe(module, y), given, [PROBE], init=init)[0] for y in module.main.results]
        if not isinstance(self.file, TensorFlowFile) or self.file.kind not in (GRAPH_DEF, SAVED_MODEL):
            return [self._expected_at(probe(self.loaded.module, value)) for value in self.loaded.module.main.results]
        feeds = {port.tensor: array for port, array in zip(self.loaded.inputs, self.arrays)}
        if constants := self.selection.get("constants"):
            unpinned: dict[str, Any] = {**self.selection, "constants": None, "inputs": [*feeds, *constants]}
            for port in load_model(self.file, Selection(**unpinned)).inputs[len(feeds) :]:
                feeds[port.tensor] = pinned_value(port.name, constants[port.name], port.type)
        options = {name: self.selection[name] for name in ("tags", "init") if name in self.selection}
        return run_in_tensorflow(self.file, feeds, [port.tensor for port in self.loaded.outputs], **options)

    def locate(self, output: Value) -> str:
        if (amp := self.how.get("amp")) and amp.samples:  # a part of the model would get other precisions
            return "no node is named, since the samples chose the precisions; `graphkiln inspect` shows those"
        try:
            reason = self._differs(output)
            if reason is None:
                return f"no node diverges from {self.against} on the graph as graphkiln has read it"
            value, reason = first_divergence(output, reason, self._differs)
        except OpError as error:
            return f"the first node that diverges could not be found: {error.message}"
        where = value.op.location.describe() if value.op else "an input"
        return f"first divergence from {self.against}: {where}, output {value.index}: {reason}"

    def _differs(self, value: Value) -> str | None:
        file = probe(self.loaded.module, value)
        return self.tolerance.difference(self._run(file, self._probed, self.how)[0], self._expected_at(file))

    @property
    def _probed(self) -> dict[str, list[str]]:
        return {"inputs": probe_inputs(self.loaded.module), "outputs": [PROBE]}

    def _expected_at(self, file: TensorFlowFile) -> Array:
        if self.against == "reference":
            return self._run(file, self._probed, {"target": "reference"})[0]
        return run_in_tensorflow(file, dict(zip(self._probed["inputs"], self.arrays)), [PROBE])[0]

    def _run(self, file: ModelFile, selection: Mapping[str, Any], how: Mapping[str, Any]) -> list[Array]:
        model = graphkiln.compile(file, **selection, **how, **self.files)
        return model.run({spec.name: array for spec, array in zip(model.inputs, self.arrays)})
