"""WAV files, as in `tf.audio`."""

from __future__ import annotations

from graphkiln._tracing.dispatch import apply
from graphkiln._tracing.operands.common import Tensor, op
from graphkiln.ops import raw

__all__ = ["decode_wav", "encode_wav"]

encode_wav = op(lambda audio, sample_rate: apply("EncodeWav", audio, sample_rate))


@op
def decode_wav(contents: Tensor, desired_channels: int = -1, desired_samples: int = -1) -> tuple[Tensor, Tensor]:
    """The named tuple of `audio` and `sample_rate`."""
    found: tuple[Tensor, Tensor] = raw.DecodeWav(
        contents, desired_channels=desired_channels, desired_samples=desired_samples
    )
    return found
