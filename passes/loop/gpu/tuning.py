"""The GPU's tuning constants. They follow from the hardware's documented sizes, and none has been timed on a card."""

# Algorithms

THINNEST_TILED = 3
"""With fewer rows, columns or terms than this, a tile would be nearly all padding."""
TILES_THAT_FILL_THE_GPU = 128
"""About one for each multiprocessor of a large card. A product with fewer uses split-K."""
SHORTEST_PART = 256
"""The terms in one part of split-K, so that it is worth the trip of its sums through memory."""
PART_ALIGNMENT = 32
"""A part is a whole number of a tile's steps along the sum."""
THREADS_THAT_FILL_THE_GPU = 1 << 16
"""A reduction that would start fewer is split in two kernels."""
FEWEST_TERMS_FOR_A_THREAD = 32
"""In a split reduction, so that combining the threads' totals is a small part of it."""
FEWEST_PARTS = 8
"""With fewer parts, splitting a reduction does not pay for the second launch."""
MOST_PARTS = 256
"""One thread may add up all the parts of a result, so they are few."""
PARTS_OF_AN_UNKNOWN_LENGTH = 32
"""A guess that helps a long reduction and costs a short one little."""
LONGEST_NESTED = 32
"""A longer reduction inside another gets its own kernel, since a single thread would compute each result."""

# Matmul, convolution and attention

SMALL_TILE = ((64, 64), (2, 2))
"""A tile and its warps, for products with too few large tiles to fill the GPU, and for f64."""
UNALIGNED_TILE = ((64, 64), (4, 2))
"""Each element that a thread fetches alone needs an address, so more threads share the tile. Fewer would spill."""
NARROW_TILE = ((128, 64), (4, 1))
"""For few columns, and for sm_75, which has less shared memory."""
LARGE_TILE = ((128, 128), (4, 2))
"""A larger tile fetches less for each product."""
LARGE_TILE_FOR_TENSOR_CORES = ((128, 128), (2, 2))
"""A warp then has 64 x 64 sums, and reads each operand from shared memory half as often."""
BLOCKS_THAT_FILL_THE_GPU = 96
"""With no more large tiles than this, some multiprocessors would be idle, so small ones are used."""
STAGES = 4
"""With `cp.async`, three copies are under way while one tile is multiplied. Without it, there are two stages."""
ATTENTION_TILES = ((4, 64), (4, 32), (2, 32))
"""Warps and keys, from the one that fetches least to the one that needs the least shared memory."""

# Other kernels

BLOCK_THREADS = 256
"""Several such blocks fit on a multiprocessor, and hide each other's waits."""
WIDEST_GROUP = 8
"""The most neighbours that a thread takes, so that narrow types still give enough threads."""
MOST_ELEMENTS_IN_REGISTERS = 32
"""Of a row, for each thread. More would leave room for fewer blocks."""
MOST_UNROLLED_WORK = 2048
"""In instructions. It bounds the code of a body that is written out for each element."""
MOST_UNROLLED_SERIAL_STEPS = 9
"""Of a reduction that one thread does alone: a 3x3 window."""
SHORTEST_SHARED_ROW = 8
"""A shorter reduction is quicker in one thread than by shuffles."""
ROWS_THAT_FILL_THE_GPU = 2048
"""With more rows than this, a warp for each is enough, and needs no barrier."""
LARGEST_TEAM = 256
"""The threads on one row. More would spend longer on combining their totals."""
GROUPS_FOR_A_MEMBER = 4
"""The wide loads that each thread of a team has under way at once."""
ROW_BLOCK_THREADS = 128
"""In a block of teams that are at most a warp each. Smaller blocks spread few rows over more multiprocessors."""
TRANSPOSE_TILE = 32
"""A warp then covers 16 x 32 elements, and touches whole sectors along both axes."""
MOST_UNSORTED_UPDATES = 32
"""A scatter with no more than this goes through them in order, which saves the launch of a sort."""
SHORTEST_SHARED_SCAN = 16
"""A line no longer than this would leave half of a warp idle, so one thread scans it."""
MOST_SORT_THREADS = 1024
"""One block sorts a row, so a row that is known to be long gets the largest block."""
