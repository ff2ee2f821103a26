"""The members of a `.keras` archive, zipped or as a folder."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from pathlib import Path

from graphkiln._formats.file_kinds import is_kind
from graphkiln._formats.text import check_expansion, read_file
from graphkiln.ir.errors import DataLossError

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


def members_of_zip(data: bytes, label: str, packed_bytes: int) -> dict[str, bytes] | None:
    """None for an archive of something else. One that was unpacked and zipped again may have all in one folder."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            items = {item.filename.replace("\\", "/"): item for item in archive.infolist() if item.filename[-1:] != "/"}
            folders = (name.removesuffix(CONFIG) for name in items if re.fullmatch(rf"([^/]+/)?{CONFIG}", name))
            if (folder := next((name for name in folders if name + METADATA in items), None)) is None:
                return None
            check_expansion(sum(item.file_size for item in items.values()), packed_bytes, label)
            return {name.removeprefix(folder): _content(archive, item) for name, item in items.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError) as error:
        if not is_kind(data, "KERAS"):
            return None
        raise DataLossError(f"{label}: the .keras archive is damaged or cut short: {error}") from None


def _content(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> bytes:
    """The stated size may be false. `zipfile` keeps to it only if it is asked for, and only with these methods."""
    if item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"'{item.filename}' is compressed by a method that Keras does not use")
    with archive.open(item) as stream:
        return stream.read(item.file_size)


def unpacked_config(folder: Path) -> Path | None:
    """If the folder is an archive."""
    return folder / CONFIG if all((folder / name).is_file() for name in (CONFIG, METADATA, WEIGHTS)) else None


def files_in(folder: Path) -> list[Path]:
    """An asset that is a link out of the folder is left out."""
    assets = (file for file in folder.glob("assets/**/*") if file.resolve().is_relative_to(folder.resolve()))
    return [*(folder / name for name in (CONFIG, METADATA, WEIGHTS)), *filter(Path.is_file, assets)]


def members_of_folder(folder: Path) -> dict[str, bytes]:
    return {file.relative_to(folder).as_posix(): read_file(file) for file in files_in(folder)}
