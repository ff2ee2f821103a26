"""WAV files of 16-bit samples, the only ones that TensorFlow reads and writes."""

from __future__ import annotations

import io
import struct
import wave

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.runtime.host.arrays import objects, only_item, quoted
from graphkiln.runtime.host.dispatch import handles

_FULL_SCALE = 1 << 15
_FORMAT = struct.Struct("<HHIIHH")
_PCM = 1


def _chunks(contents: bytes) -> dict[bytes, bytes]:
    """The first of each name. The `wave` module would take a file that is cut short, and TensorFlow does not."""
    for start, expected in ((0, b"RIFF"), (8, b"WAVE")):
        if (found := contents[start : start + 4]) != expected:
            raise InvalidArgumentError(f"Header mismatch: Expected {expected.decode()} but found {quoted(found)}")
    chunks: dict[bytes, bytes] = {}
    position = 12
    while position + 8 <= len(contents):
        name, size = struct.unpack_from("<4sI", contents, position)
        chunks.setdefault(name, body := contents[position + 8 : position + 8 + size])
        if name == b"data" and len(body) < size:
            raise InvalidArgumentError(f"Data too short: the WAV announces {size} bytes of samples but has {len(body)}")
        position += 8 + size + size % 2
    return chunks


@handles("audio.decode_wav")
def decode_wav(contents: Array, *, channels: int, samples: int) -> list[Array]:
    """Missing channels repeat the last one, and missing samples are silence. -1 keeps the file's number."""
    chunks = _chunks(only_item(contents, "contents"))
    if len(chunks.get(b"fmt ", b"")) < _FORMAT.size or b"data" not in chunks:
        raise InvalidArgumentError("No format chunk or no data chunk found in WAV")
    encoding, stored_channels, rate, _, frame_bytes, bits = _FORMAT.unpack_from(chunks[b"fmt "])
    if encoding != _PCM:
        raise InvalidArgumentError(f"Bad audio format for WAV: Expected 1 (PCM), but got {encoding}")
    if bits != 16:
        raise InvalidArgumentError(f"Can only read 16-bit WAV files, but received {bits}")
    if not stored_channels or frame_bytes != 2 * stored_channels:
        raise InvalidArgumentError(f"Bad WAV header: {frame_bytes} bytes per sample for {stored_channels} channels")
    frames = len(chunks[b"data"]) // frame_bytes
    stored = np.frombuffer(chunks[b"data"], "<i2", frames * stored_channels).reshape(frames, stored_channels)
    shape = (frames if samples < 0 else samples, stored_channels if channels < 0 else channels)
    check_allocation(4 * max(shape[0], 2) * shape[1], "the decoded sound", given=stored.nbytes)
    audio = np.zeros(shape, np.float32)
    audio[:frames] = stored[: len(audio)].take(np.arange(audio.shape[1]), 1, mode="clip")
    audio *= 1 / _FULL_SCALE
    return [audio, np.array(rate).astype(np.int32)]


@handles("audio.encode_wav")
def encode_wav(audio: Array, sample_rate: Array) -> list[Array]:
    rate, channels = only_item(sample_rate, "sample_rate"), audio.shape[1]
    if rate <= 0 or not 0 < channels < _FULL_SCALE or 2 * rate * channels >= 1 << 32:
        raise InvalidArgumentError(f"a WAV file cannot have {channels} channels and a sample rate of {rate}")
    scaled = np.nan_to_num(audio.astype(np.float64) * _FULL_SCALE)
    levels = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((channels, 2, rate, len(audio), "NONE", ""))
        file.writeframes(levels.astype(np.int16).tobytes())
    return [objects([stream.getvalue()], ())]
