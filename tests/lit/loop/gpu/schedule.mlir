// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80},fuse-attention,tile-contractions,fuse,schedule' | filecheck %s

// CHECK-LABEL: func.func @many_tiles_are_large
// CHECK: loop.schedule = {along_sum = [true, false], epilogue_width = 4 : i64, kind = "gemm", multiplier = "mma"
// CHECK-SAME: stages = 4 : i64, tile = [128, 256], warps = [2, 4]}
func.func @many_tiles_are_large(%arg0: tensor<4096x4096xf16>, %arg1: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %0 : tensor<4096x4096xf16>
}

// -----

// CHECK-LABEL: func.func @a_short_sum_shares_its_multiprocessor
// CHECK: loop.schedule = {{.*}}stages = 3 : i64, tile = [128, 128], warps = [2, 2]}
func.func @a_short_sum_shares_its_multiprocessor(%arg0: tensor<4096x64xf16>, %arg1: tensor<64x4096xf16>) -> tensor<4096x4096xf16> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<4096x64xf16>, tensor<64x4096xf16>) -> tensor<4096x4096xf16>
  return %0 : tensor<4096x4096xf16>
}

// -----

// 256 tiles of 128 x 128 would leave most of the 108 multiprocessors idle in their third round.
// CHECK-LABEL: func.func @tiles_come_out_even
// CHECK: loop.schedule = {{.*}}tile = [128, 64], warps = [4, 1]}
func.func @tiles_come_out_even(%arg0: tensor<2048x64xf16>, %arg1: tensor<64x2048xf16>) -> tensor<2048x2048xf16> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<2048x64xf16>, tensor<64x2048xf16>) -> tensor<2048x2048xf16>
  return %0 : tensor<2048x2048xf16>
}

// -----

// CHECK-LABEL: func.func @few_tiles_are_small
// CHECK: loop.schedule = {{.*}}multiplier = "fma", stages = 4 : i64, tile = [32, 64], warps = [2, 2]}
func.func @few_tiles_are_small(%arg0: tensor<256x128xf32>, %arg1: tensor<128x256xf32>) -> tensor<256x256xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<256x128xf32>, tensor<128x256xf32>) -> tensor<256x256xf32>
  return %0 : tensor<256x256xf32>
}

// -----

// CHECK-LABEL: func.func @a_skinny_product_is_split
// CHECK: loop.schedule = {{.*}}split = {blocks = 216 : i64, shortest = 256 : i64}
func.func @a_skinny_product_is_split(%arg0: tensor<8x4096xf16>, %arg1: tensor<4096x4096xf16>) -> tensor<8x4096xf16> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<8x4096xf16>, tensor<4096x4096xf16>) -> tensor<8x4096xf16>
  return %0 : tensor<8x4096xf16>
}

// -----

// CHECK-LABEL: func.func @unknown_rows_choose_at_launch
// CHECK: loop.schedule = {{.*}}small = {most_blocks = 97 : i64, tile = [64, 64], warps = [2, 2]}
// CHECK-SAME: tile = [128, 128], warps = [4, 2]}
func.func @unknown_rows_choose_at_launch(%arg0: tensor<?x128xf32, #gk.dims<[s0, 128]>>, %arg1: tensor<128x256xf32>) -> tensor<?x256xf32, #gk.dims<[s0, 256]>> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<?x128xf32, #gk.dims<[s0, 128]>>, tensor<128x256xf32>) -> tensor<?x256xf32, #gk.dims<[s0, 256]>>
  return %0 : tensor<?x256xf32, #gk.dims<[s0, 256]>>
}

// -----

// CHECK-LABEL: func.func @unaligned_rows_take_more_threads
// CHECK: loop.schedule = {{.*}}tile = [64, 64], warps = [4, 2]}
func.func @unaligned_rows_take_more_threads(%arg0: tensor<2048x63xf32>, %arg1: tensor<63x2048xf32>) -> tensor<2048x2048xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<2048x63xf32>, tensor<63x2048xf32>) -> tensor<2048x2048xf32>
  return %0 : tensor<2048x2048xf32>
}

// -----

// CHECK-LABEL: func.func @a_tile_lies_as_its_operand_does
// CHECK: loop.schedule = {along_sum = [false, true]
func.func @a_tile_lies_as_its_operand_does(%arg0: tensor<64x64xf32>, %arg1: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0]} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  %1 = "prim.transpose"(%arg1) {perm = [1, 0]} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  %2 = "prim.dot"(%0, %1) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %2 : tensor<64x64xf32>
}

// -----

// CHECK-LABEL: func.func @attention_takes_the_largest_tile_that_fits
// CHECK: loop.schedule = {{.*}}keys = 64 : i64, kind = "attention", multiplier = "fma", warps = 4
func.func @attention_takes_the_largest_tile_that_fits(%arg0: tensor<64x32xf32>, %arg1: tensor<32x64xf32>, %arg2: tensor<64x32xf32>) -> tensor<64x32xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<64x32xf32>, tensor<32x64xf32>) -> tensor<64x64xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "max_number"} : (tensor<64x64xf32>) -> tensor<64xf32>
  %2 = "prim.reshape"(%1) {shape = [64, 1]} : (tensor<64xf32>) -> tensor<64x1xf32>
  %3 = "prim.broadcast"(%2) {shape = [64, 64]} : (tensor<64x1xf32>) -> tensor<64x64xf32>
  %4 = "prim.sub"(%0, %3) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %5 = "prim.exp"(%4) : (tensor<64x64xf32>) -> tensor<64x64xf32>
  %6 = "prim.reduce"(%5) {axes = [1], combine = "add"} : (tensor<64x64xf32>) -> tensor<64xf32>
  %7 = "prim.reshape"(%6) {shape = [64, 1]} : (tensor<64xf32>) -> tensor<64x1xf32>
  %8 = "prim.broadcast"(%7) {shape = [64, 64]} : (tensor<64x1xf32>) -> tensor<64x64xf32>
  %9 = "prim.div"(%5, %8) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %10 = "prim.dot"(%9, %arg2) : (tensor<64x64xf32>, tensor<64x32xf32>) -> tensor<64x32xf32>
  return %10 : tensor<64x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_thread_takes_16_bytes
// CHECK: loop.schedule = {kind = "elements"{{.*}}threads = 256 : i64, width = 8
func.func @a_thread_takes_16_bytes(%arg0: tensor<4096xf16>) -> tensor<4096xf16> {
  %0 = "prim.abs"(%arg0) : (tensor<4096xf16>) -> tensor<4096xf16>
  return %0 : tensor<4096xf16>
}

// -----

// CHECK-LABEL: func.func @rows_of_unknown_length_are_wide_when_aligned
// CHECK: loop.schedule = {kind = "aligned", multiple = 4 : i64, narrow = {kind = "rows"{{.*}}reduction_width = [1]
// CHECK-SAME: wide = {kind = "rows"{{.*}}reduction_width = [4]
func.func @rows_of_unknown_length_are_wide_when_aligned(%arg0: tensor<4096x?xf32, #gk.dims<[4096, s0]>>) -> tensor<4096xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "add"} : (tensor<4096x?xf32, #gk.dims<[4096, s0]>>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// -----

// CHECK-LABEL: func.func @a_short_row_gets_part_of_a_warp
// CHECK: loop.schedule = {kind = "rows"{{.*}}reduction_width = [4, 4], team = 16 : i64, threads = 128
func.func @a_short_row_gets_part_of_a_warp(%arg0: tensor<4096x64xf32>) -> tensor<4096x64xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "max_number"} : (tensor<4096x64xf32>) -> tensor<4096xf32>
  %1 = "prim.reshape"(%0) {shape = [4096, 1]} : (tensor<4096xf32>) -> tensor<4096x1xf32>
  %2 = "prim.broadcast"(%1) {shape = [4096, 64]} : (tensor<4096x1xf32>) -> tensor<4096x64xf32>
  %3 = "prim.sub"(%arg0, %2) : (tensor<4096x64xf32>, tensor<4096x64xf32>) -> tensor<4096x64xf32>
  %4 = "prim.exp"(%3) : (tensor<4096x64xf32>) -> tensor<4096x64xf32>
  %5 = "prim.reduce"(%4) {axes = [1], combine = "add"} : (tensor<4096x64xf32>) -> tensor<4096xf32>
  %6 = "prim.reshape"(%5) {shape = [4096, 1]} : (tensor<4096xf32>) -> tensor<4096x1xf32>
  %7 = "prim.broadcast"(%6) {shape = [4096, 64]} : (tensor<4096x1xf32>) -> tensor<4096x64xf32>
  %8 = "prim.div"(%4, %7) : (tensor<4096x64xf32>, tensor<4096x64xf32>) -> tensor<4096x64xf32>
  return %8 : tensor<4096x64xf32>
}

// -----

// CHECK-LABEL: func.func @a_long_row_gets_a_block
// CHECK: loop.schedule = {kind = "rows"{{.*}}team = 256 : i64, threads = 256
func.func @a_long_row_gets_a_block(%arg0: tensor<8x4096xf32>) -> tensor<8x4096xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "max_number"} : (tensor<8x4096xf32>) -> tensor<8xf32>
  %1 = "prim.reshape"(%0) {shape = [8, 1]} : (tensor<8xf32>) -> tensor<8x1xf32>
  %2 = "prim.broadcast"(%1) {shape = [8, 4096]} : (tensor<8x1xf32>) -> tensor<8x4096xf32>
  %3 = "prim.sub"(%arg0, %2) : (tensor<8x4096xf32>, tensor<8x4096xf32>) -> tensor<8x4096xf32>
  %4 = "prim.exp"(%3) : (tensor<8x4096xf32>) -> tensor<8x4096xf32>
  %5 = "prim.reduce"(%4) {axes = [1], combine = "add"} : (tensor<8x4096xf32>) -> tensor<8xf32>
  %6 = "prim.reshape"(%5) {shape = [8, 1]} : (tensor<8xf32>) -> tensor<8x1xf32>
  %7 = "prim.broadcast"(%6) {shape = [8, 4096]} : (tensor<8x1xf32>) -> tensor<8x4096xf32>
  %8 = "prim.div"(%4, %7) : (tensor<8x4096xf32>, tensor<8x4096xf32>) -> tensor<8x4096xf32>
  return %8 : tensor<8x4096xf32>
}

// -----

// CHECK-LABEL: func.func @column_sums_take_a_thread_each
// CHECK: loop.schedule = {kind = "elements", reduction_unroll = [9], reduction_width = [1]
func.func @column_sums_take_a_thread_each(%arg0: tensor<16x64xf32>) -> tensor<64xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<16x64xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// -----

// CHECK-LABEL: func.func @a_transpose_goes_in_squares
// CHECK: loop.schedule = {axis = 0 : i64, kind = "transpose", tile = 32 : i64}
func.func @a_transpose_goes_in_squares(%arg0: tensor<64x32xf32>) -> tensor<32x64xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0]} : (tensor<64x32xf32>) -> tensor<32x64xf32>
  return %0 : tensor<32x64xf32>
}

// -----

// CHECK-LABEL: func.func @a_block_scans_a_long_line
// CHECK: loop.schedule = {kind = "scan", line_for = "block", threads = 128 : i64}
func.func @a_block_scans_a_long_line(%arg0: tensor<2x100xf32>) -> tensor<2x100xf32> {
  %0 = "prim.scan"(%arg0) {axis = 1, combine = "add"} : (tensor<2x100xf32>) -> tensor<2x100xf32>
  return %0 : tensor<2x100xf32>
}

// -----

// CHECK-LABEL: func.func @a_thread_scans_a_column
// CHECK: loop.schedule = {kind = "scan", line_for = "thread", threads = 32 : i64}
func.func @a_thread_scans_a_column(%arg0: tensor<100x2xf32>) -> tensor<100x2xf32> {
  %0 = "prim.scan"(%arg0) {axis = 0, combine = "add"} : (tensor<100x2xf32>) -> tensor<100x2xf32>
  return %0 : tensor<100x2xf32>
}

// -----

// CHECK-LABEL: func.func @many_updates_are_sorted
// CHECK: loop.schedule = {{.*}}kind = "scatter", sort = {kind = "sort", run = 2048 : i64, threads = 128 : i64, ways = 8 : i64}
func.func @many_updates_are_sorted(%arg0: tensor<8x4xf32>, %arg1: tensor<200xi32>, %arg2: tensor<200x4xf32>) -> tensor<8x4xf32> {
  %0 = "prim.scatter"(%arg0, %arg1, %arg2) {combine = "add"} : (tensor<8x4xf32>, tensor<200xi32>, tensor<200x4xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_few_are_not
// CHECK: loop.schedule = {copy_threads = 32 : i64, kind = "scatter", threads = 32 : i64}
func.func @a_few_are_not(%arg0: tensor<8x4xf32>, %arg1: tensor<2xi32>, %arg2: tensor<2x4xf32>) -> tensor<8x4xf32> {
  %0 = "prim.scatter"(%arg0, %arg1, %arg2) {combine = "add"} : (tensor<8x4xf32>, tensor<2xi32>, tensor<2x4xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}
