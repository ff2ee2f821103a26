"""The CPU's tuning constants. They change speed, compile time or the order of a sum, and never what is computed."""

# Threads

GRAIN_CYCLES = 3000
"""With less work than this, a thread does not repay the time to start it and to move the data to its core."""
USUAL_BATCH = 32
"""A guess at an unknown batch size."""
LARGEST_SMALL_RESULT = 256
"""A reduction to at most this many elements leaves threads too little to share, so it is split."""
MOST_PARTS = 32
"""Of a split reduction: enough for the threads, while the second stage stays short."""
FEWEST_ROWS_IN_A_BLOCK = 16
"""Of a reduction down columns. With fewer, the partial results would be a large part of its traffic."""
MOST_ELEMENTS_IN_A_BLOCK = 1 << 15
"""Such a block of float32 fits the L2 cache beside that of a second operand."""
PIECES_FOR_EACH_THREAD = 8
"""A thread takes its range of items in this many pieces, so that one which ends early finds some to steal."""
SPINS_BEFORE_SLEEP = 1 << 13
"""A worker waits this long for the next kernel, since waking it takes a system call."""
SPINS_BEFORE_YIELDING = 1 << 18
"""A thread that yields to another process loses its core for milliseconds, so it is a last resort."""
SHORTEST_STALL_NS = 500_000
"""A caller that waits this long for a worker, and longer than its own work took, infers that it lost its core."""
REST_FOR_EACH_STALL = 20
"""Workers are then left out for this many times the wait, so that stalls stay a small share of the time."""
LONGEST_REST_NS = 250_000_000
"""They are tried again after this long at most, since the other process may have ended."""

# Algorithms and packing

REGISTERS_FOR_A_PANEL_VECTOR = 8
"""A panel is one vector wide for each this many registers, which leaves room for six rows of sums."""
LOAD_PENALTY = {1: 1.3, 2: 1.08, 3: 1.02}
"""The cost of a multiplication in a panel of so many vectors; a narrow tile loads more for each one."""
FOLDING_STEPS = 3
"""What it costs to add up the halves of a vector of sums, where it holds two for each column."""
NARROWEST_PACKED = 3
"""With fewer columns a panel would be nearly all padding, so the product is a reduction."""
SHORT_ROW = 48
"""Up to this depth, adding across a vector's lanes takes longer than a mostly empty panel does."""
FEW_CHANNELS = 16
"""With fewer, a tap is too short to pay for its pointers, so the image is padded and a window's row is one tap."""
LEAST_PADDING_WORTH_SKIPPING = 0.12
"""Below this share of a convolution's products, testing each tap for padding costs more than it saves."""
WIDEST_DEPTHWISE_WINDOW = 32
"""A depthwise kernel writes out a row of the window, so its code grows with this."""
FEWEST_WINOGRAD_CHANNELS = 12
"""With fewer, the transforms cost more than the multiplications that they save."""
MOST_WINOGRAD_CHANNELS_ON_THE_STACK = 128
"""With more, the transformed patches of one register tile would leave the nearest caches, so the stages run apart."""
WINOGRAD_FILTER_SHARE_OF_L2 = 1.25
"""The one-kernel form reads the whole transformed filter for every few tiles, so it must be about the size of L2."""
WINOGRAD_COST_WORTH_TAKING = 0.8
"""Winograd rounds worse and its cost is only estimated, so it must cost at most this share of the direct method."""
USUAL_VALUES_IN_AN_IMAGE_ROW = 3500
"""A guess for images of unknown size. Networks double the channels where they halve the width."""
TRANSFORM_CYCLES = 4
"""For one vector of a Winograd transform, with its trip through the cache."""
WEIGHT_CYCLES = 0.4
"""What fetching one weight from memory adds, in Winograd's cost model."""

# Matmul and convolution

MOST_TILE_ROWS = 8
"""Each row of a register tile takes a general register for its pointer."""
FEWEST_WEIGHTS_WORTH_NARROWING = 1 << 14
"""Fewer stay in the first-level cache, where widening them would only cost."""
DEPTH_UNROLL = 4
"""The steps of a sum in one trip, which share its counter, branch and prefetch."""
SUMS_IN_FLIGHT = 8
"""Two multiply-add units, each four cycles deep."""
STRETCHES_IN_L2 = 3
"""A stretch of a panel takes at most one part in this many of L2, beside the next stretch and the rows."""
MOST_STRETCH_BYTES = 128 << 10
"""The rest of a large L2 serves better for the rows. Measured on Ice Lake: up to a tenth at a depth of 3,072."""
MOST_PACKED_STRETCH_BYTES = 64 << 10
"""A thread that packs its own stretch writes it to its stack, and reads it back while it is still near."""
STREAMS = 8
"""One or two rows wait on memory, which serves several streams faster than one. Measured on Ice Lake: by an eighth."""
MOST_BLOCK_ROWS = 264
"""Each block streams the whole panel, so blocks are tall. This divides into tiles of 6 and of 8 rows."""
BLOCK_ROWS_WITH_SMALL_WEIGHTS = 48
"""Where all the weights stay in L2, short blocks keep their rows near from one panel to the next."""
MOST_TABLE_ENTRIES = 4096
"""The row pointers of a block, for all its taps. They take 32 KiB, the size of a usual L1 cache."""
ITEMS_FOR_EACH_THREAD = 6
"""Where each block packs its panel again, there are only enough blocks to even out the threads' shares."""
DEEPEST_IN_REGISTERS = 64
"""For an epilogue on the registers. On Ice Lake it saves a fifth at a depth of 16; at 128, too little for its code."""
FEWEST_TILES_IN_REGISTERS = 16
"""That epilogue is written out for each vector of the tile, so a product with no more tiles is not worth the code."""
LIGHT_EPILOGUE = 8
"""In instructions. A heavier one needs registers that the sums have."""
MOST_UNROLLED_TAPS = 9
"""The pointers of a 3x3 window are written out, and a larger one takes a loop, for less code."""
LONGEST_RUN = 8
"""The pixels of a depthwise convolution in registers, which share their loads. It is `SUMS_IN_FLIGHT` sums."""

# Attention

MOST_KEYS = 256
"""In a stretch. Each row pays for a maximum and a rescaling in each, but masks are skipped a stretch at a time."""
BYTES_OF_KEYS = 128 << 10
"""With their values, in a stretch. It stays in L2 while the tiles of queries go past."""
BYTES_OF_QUERIES = 128 << 10
"""With their sums, in a block. Each block copies all the keys and values, so blocks are tall."""

# Depth-first fusion

LEAST_SHARE_OF_L2_IN_BANDS = 0.5
"""A smaller tensor stays in L2 anyway."""
FEWEST_LINES_IN_BANDS = 24
"""With fewer in an image, threads would have too little to share, and much of it twice."""
STAGES_SHARE_OF_L2 = 0.6
"""The most for a kernel's weights, and for the lines that its stages need to make one more each."""
BAND_SHARE_OF_L2 = 0.3
"""What the stages hand on for one band. The rest is for their weights, the lines that they keep, and the streams."""
USUAL_IMAGE_SIDE = 112
"""A guess at an unknown extent other than the batch."""
USUAL_WINDOW = 3
"""A guess at the lines that a stage reads, where unknown extents hide that."""

# Elementwise kernels and reductions

INSTRUCTIONS_IN_A_CHUNK = 1 << 14
"""In an item of a map, so that finding its position is a small part of it."""
INSTRUCTIONS_IN_WHOLE_LOOPS = 1 << 11
"""Inner loops as short as this run whole inside an item, for the same reason."""
HEAVY_BODY = 12
"""In instructions. Four vectors a step of a longer body would spill, so it takes two."""
SHORTEST_VECTORISED_ROW = 8
"""A reduction along fewer elements cannot fill a vector, so the lanes go across its results."""
LONGEST_TURNED_ROW = 48
"""Up to this length, combining a vector's lanes at the end of a row takes as long as the row does."""
FEWEST_READS_OF_A_TURNED_ROW = 4
"""A kernel that reads each element this often repays a transposed copy."""
LEAST_COST_WORTH_KEEPING = 8
"""In instructions. A cheaper value is computed again in the next pass over a row, and not stored."""
MOST_TRANSPOSED_OPERANDS = 8
"""Each takes a square on the stack, and code to fill it and turn it over."""
WIDEST_SHUFFLED_STRIDE = 4
"""Up to this stride, loading all that the lanes span and shuffling it takes fewer loads than a gather."""

# Scatters

FEWEST_BYTES_IN_A_BANDED_ROW = 128
"""A shorter row is updated in the time that it takes to list the update."""
MOST_SERIAL_UPDATES = 64
"""So few, as when a loop changes one row on each trip, are not worth the code for bands."""

# The entry function

MOST_OPS_INLINE = 300
"""LLVM's time grows faster than a function's length, so a longer region is worth a table of steps."""
MOST_ITEMS_INLINE = 24
"""The same for the operands or results of one operation."""
