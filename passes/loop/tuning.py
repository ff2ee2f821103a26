"""The tuning constants that both targets share. They change speed or compile time, and never what is computed."""

MOST_READS_OF_A_CHEAP_VALUE = 4
"""`fuse` computes a one-instruction value again at this many places in a nest, which costs less than storing it."""
MOST_READS_OF_A_VIEW = 64
"""At more places than this in a nest, a view is stored. Stacked windows would otherwise multiply the code."""
LARGEST_SERIAL_NEST = 1 << 16
"""In elements. A reduction that would leave threads no loop to share joins only a nest as small as this."""
NARROWEST_ROW_OF_COLUMNS = 8
"""A reduction down fewer columns than this cannot fill a vector, and so gains nothing by a kernel of its own."""
CACHE_WAY_BYTES = 2048
"""A matmul's left side is copied if its elements are a multiple of this apart, as they would share a few cache sets."""
MOST_SCORE_STEPS = 12
"""The operations between attention's first product and its softmax. It bounds the search, and the code."""
MOST_VARIANTS = 4
"""Of a kernel that differs only in its literals. Later ones take those as parameters, to bound LLVM's work."""
MOST_BYTES_COPIED = 32 << 10
"""Copying this much of a variable takes about as long as the host needs to lend it."""
LARGEST_ARENA_IN_CACHE = 4 << 20
"""Up to here an arena is laid out in order of time, since reusing warm memory matters more than its size."""
MOST_PLACED_BY_SIZE = 1000
"""Placing the largest buffers first takes quadratic time, so it is tried only on this many."""
ARENA_SHARE_WORTH_REORDERING = 0.9
"""That placement reuses warm memory less, so it must shrink the arena to this share."""
