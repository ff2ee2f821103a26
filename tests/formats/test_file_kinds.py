"""The table of file signatures, on files that their own libraries wrote."""

import bz2
import gzip
import io
import lzma

import cramjam
import pytest
from PIL import Image

from graphkiln._formats.file_kinds import IMAGES, kind_among


@pytest.mark.parametrize("kind", IMAGES)
def test_images(kind):
    Image.new("RGB", (3, 2)).save(stream := io.BytesIO(), kind)
    assert kind_among(stream.getvalue(), IMAGES) == kind


def test_compressed_files():
    libraries = {"GZIP": gzip, "BZIP2": bz2, "XZ": lzma, "ZSTD": cramjam.zstd}
    assert [kind_among(bytes(library.compress(b"text")), libraries) for library in libraries.values()] == [*libraries]


@pytest.mark.parametrize("data", [b"", b"GIF8,b\n1,2\n", b"RIFF\x24\0\0\0WAVEfmt "])
def test_what_only_begins_like_an_image_is_none(data):
    assert kind_among(data, IMAGES) is None
