"""Where commands read and write. `-` is standard input or output."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphkiln._formats.drafts import replacing
from graphkiln._formats.text import read_whole
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.source import ModelFile
from graphkiln.ir import errors
from graphkiln.ir.attributes import text_to_bytes

STDIN = "<stdin>"


def read_source(name: str) -> ModelFile:
    return read_model(read_whole(sys.stdin.buffer, STDIN), label=STDIN) if name == "-" else read_model(Path(name))


@contextmanager
def output_file(name: str) -> Iterator[BinaryIO]:
    """A stream whose content becomes the file only if the block ends well; until then any old file is untouched."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        with replacing(name) as stream:
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = errors.PermissionDeniedError if isinstance(error, PermissionError) else errors.InvalidArgumentError
        raise kind(f"cannot write {name}: {error.strerror}") from None


def write_output(name: str, content: str | bytes) -> None:
    with output_file(name) as stream:
        stream.write(text_to_bytes(content) if isinstance(content, str) else content)
