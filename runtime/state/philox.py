"""The random numbers with which TensorFlow shuffles datasets and queues. Those of tensors are compiled."""

from __future__ import annotations

import secrets
from collections.abc import Iterator

import numpy as np

from graphkiln.dialects.tf.philox import KEY_STEPS, MULTIPLIERS, ROUNDS

_WORD = 0xFFFFFFFF
_FEWEST_BLOCKS, _MOST_BLOCKS = 16, 4096


def chosen_seeds(seed: int, seed2: int) -> tuple[int, int]:
    """Two zeros ask for a different order each time."""
    return (seed, seed2) if seed or seed2 else (secrets.randbits(63), secrets.randbits(63))


def random_words(seed: int, seed2: int) -> Iterator[int]:
    """Endless 32-bit numbers from Philox 4x32-10."""
    done, count = 0, _FEWEST_BLOCKS
    while True:
        counter = np.arange(done, done + count, dtype=np.uint64)
        fixed = (np.full(count, half & _WORD, np.uint64) for half in (seed2, seed2 >> 32))
        words, key = [counter & _WORD, counter >> 32, *fixed], [seed & _WORD, seed >> 32 & _WORD]
        for _ in range(ROUNDS):
            first, second = words[0] * MULTIPLIERS[0], words[2] * MULTIPLIERS[1]
            words = [second >> 32 ^ words[1] ^ key[0], second & _WORD, first >> 32 ^ words[3] ^ key[1], first & _WORD]
            key = [(half + step) & _WORD for half, step in zip(key, KEY_STEPS)]
        yield from np.stack(words, axis=1).ravel().tolist()
        done, count = done + count, min(2 * count, _MOST_BLOCKS)
