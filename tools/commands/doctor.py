"""`graphkiln doctor`: checks this installation, and prints what a bug report needs."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import time
import warnings
from collections.abc import Sequence
from typing import Any

import click

from graphkiln.backends.backend import GPU_TARGETS

_FACTS = "graphkiln.tools.reports.installation:"
_PROBES = "graphkiln.tools.probes:"
_LONGEST_MESSAGE = 600
_SECONDS_TO_END = 3
_NO_GPU = ("needs cuda-bindings", "none is installed", "finds no GPU")
"""How `open_device` says that there is none, rather than one that does not work."""


def _serve(connection: Any) -> None:
    """Answers each request with whether it went well, and what there is to say."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError, OSError):
        while True:
            function, *arguments = connection.recv()
            try:
                answer = pkgutil.resolve_name(function)(*arguments)
            except Exception as error:
                answer = False, f"{type(error).__name__}: {error}"
            connection.send(answer if isinstance(answer, tuple) else (True, answer))


class _Examiner:
    """Calls functions in another process, and in a new one after a failure: a CUDA fault outlasts its call."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._process: Any = None
        self.failures = 0

    def ask(self, function: str, *arguments: str) -> tuple[bool, Any]:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._connection.send((function, *arguments))
            is_in_time = self._connection.poll(self._seconds)
            is_well, said = self._connection.recv() if is_in_time else (False, f"no answer in {self._seconds:g} s")
        except (EOFError, OSError):
            self._process.join(self._seconds)
            is_well, said = False, f"the process died with status {self._process.exitcode}"
        if not is_well:
            self.close()
        return is_well, said

    def close(self) -> None:
        """It gets a moment to end by itself, since a tool that watches it would report a kill."""
        if self._process is not None:
            self._connection.close()
            self._process.join(_SECONDS_TO_END)
            self._process.kill()
            self._process.join()
            self._process = None

    def show(self, label: str, is_well: bool, said: str) -> None:
        self.failures += not is_well
        home = os.path.expanduser("~").rstrip(os.sep)
        said = " ".join((said.replace(home + os.sep, "~" + os.sep) if home else said).split())
        click.echo(f"{'ok' if is_well else 'FAIL':5}{label:21}{said[:_LONGEST_MESSAGE]}")


def _usable(examiner: _Examiner, targets: Sequence[str], is_asked_for: bool) -> list[str]:
    """Describes each GPU, and leaves out those that cannot be opened."""
    usable = [target for target in targets if target not in GPU_TARGETS]
    for target in filter(GPU_TARGETS.__contains__, targets):
        is_there, said = examiner.ask(_FACTS + "card", target)
        is_excused = not is_there and not is_asked_for and any(sign in said for sign in _NO_GPU)
        examiner.show(target, is_there or is_excused, f"not checked:{said.partition(':')[2]}" if is_excused else said)
        if target == "cuda" and not any(sign in said for sign in _NO_GPU):
            examiner.show("driver", *examiner.ask(_FACTS + "driver"))
        usable += [target] * is_there
    return usable


def _chosen(examiner: _Examiner, only: Sequence[str]) -> Sequence[str]:
    is_well, families = examiner.ask(_PROBES + "names")
    if not is_well:
        examiner.show("kernels", False, families)
        return []
    if unknown := set(only) - set(families):
        raise click.UsageError(f"there is no family '{min(unknown)}'; they are {', '.join(families)}")
    return only or families


@click.command("doctor")
@click.option(
    "--target", "targets", multiple=True, type=click.Choice(["cpu", *GPU_TARGETS]),
    help="What must work. By default the CPU, and the GPU if there is one.",
)  # fmt: skip
@click.option("--only", multiple=True, metavar="FAMILY", help="Check only this family of kernels.")
@click.option("--timeout", default=40.0, type=click.FloatRange(0, 86400, min_open=True), help="Seconds for each check.")
def command(targets: tuple[str, ...], only: tuple[str, ...], timeout: float) -> None:
    """Describe this installation, and compare each family of kernels with the reference.

    Paste the report into a bug report. The exit status is 1 if anything fails.
    """
    examiner, start = _Examiner(timeout), time.monotonic()
    try:
        families = _chosen(examiner, only)
        for subject in ("versions", "packages", "settings", "processor", "cache"):
            examiner.show(subject, *examiner.ask(_FACTS + subject))
        for target in _usable(examiner, list(dict.fromkeys(targets)) or ["cpu", "cuda"], bool(targets)):
            for family in families:
                examiner.show(f"{target} {family}", *examiner.ask(_PROBES + "check", family, target))
    finally:
        examiner.close()
    click.echo(f"{examiner.failures or 'nothing'} failed, in {time.monotonic() - start:.0f} s")
    raise click.exceptions.Exit(1 if examiner.failures else 0)
