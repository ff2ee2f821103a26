"""The GPU's tuning constants. They follow from the hardware's documented sizes, and none has been timed on a card."""

# Algorithms

THINNEST_TILED = 3
"""With fewer rows, columns or terms than this, a tile would be nearly all padding."""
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

TILES_FOR_TENSOR_CORES = (
    ((128, 256), (2, 4)),
    ((256, 128), (4, 2)),
    ((128, 128), (2, 2)),
    ((128, 64), (4, 1)),
    ((64, 64), (2, 2)),
    ((32, 64), (2, 2)),
)
"""Each with its warps. In the first three a warp has 64 x 64 sums, which is all that its registers hold."""
TILES = (((128, 128), (4, 2)), *TILES_FOR_TENSOR_CORES[3:])
"""For multiply-adds, TF32 and intricate padding, which take more registers."""
MOST_MARGINS = 4
"""Of padding beside 64 x 64 sums. Each takes a register for every line that a thread fetches, and more would spill."""
SMALL_TILE = ((64, 64), (2, 2))
"""Launched where sizes that are unknown turn out small. It is the largest for f64."""
LARGEST_TILE_WITHOUT_COPIES = 128 * 64
"""On sm_75 the next tile waits in registers."""
UNALIGNED_TILE = ((64, 64), (4, 2))
"""Each element that a thread fetches alone needs an address, so more threads share the tile. Fewer would spill."""
LARGEST_SHARING_TILE = 128 * 128
"""Two such blocks fit in a multiprocessor's registers, and one multiplies while the other stores."""
SHORTEST_LONE_SUM = 32
"""In steps. A larger tile has a multiprocessor to itself, so nothing hides its epilogue after a shorter sum."""
COST_OF_A_FETCH = {"mma": 32, "tf32": 16, "fma": 8}
"""Of an element of an operand, in multiply-adds. So a larger tile is cheaper for each result."""
UNKNOWN_EXTENT = 1 << 20
"""What an unknown count is taken for when the large tile is chosen. With so many, the last round does not matter."""
SHORTEST_PART = 256
"""The terms in one part of split-K, so that it is worth the trip of its sums through memory."""
LONG_SUM = 2048
"""From here split-K starts two blocks on each multiprocessor, which keeps enough loads under way to saturate memory."""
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
SCANS_ON_A_MULTIPROCESSOR = 8
"""Blocks, each of which waits for one load at a time."""
SHORTEST_SCANNED_PART = 2048
"""One block scans this in about the time of the launch that splitting needs."""
MOST_SORT_THREADS = 1024
"""The largest block, for a row that is known to be long."""
SORTED_RUN = 2 * MOST_SORT_THREADS
"""Each thread then has one comparator in each step."""
MERGED_RUNS = 8
"""A million items then take three merges."""
