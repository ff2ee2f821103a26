import itertools
import random

import pytest

from graphkiln.passes.loop.arena import Block, place

MIB = 1 << 20


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_are_live_together_do_not_overlap(seed):
    rng = random.Random(seed)
    unit = rng.choice([64, MIB])
    blocks = [Block(unit * rng.choice([1, 2, 9]), n // 2, n // 2 + rng.choice([0, 1, 1, 12])) for n in range(50)]
    offsets, size = place(blocks)
    assert size == max(offset + block.size for offset, block in zip(offsets, blocks))
    for (at, a), (other, b) in itertools.combinations(zip(offsets, blocks), 2):
        assert a.last < b.first or at + a.size <= other or other + b.size <= at


def test_a_small_block_that_lives_long_does_not_split_the_arena():
    assert place([Block(4 * MIB, 0, 1), Block(64, 1, 3), Block(5 * MIB, 2, 3)])[1] == 5 * MIB + 64
