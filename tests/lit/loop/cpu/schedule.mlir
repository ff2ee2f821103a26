// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},pack-weights,fuse,schedule' | filecheck %s

// An argument stands in for packed weights. A splat constant would be a broadcast, which the kernel packs by itself.

// CHECK-LABEL: func.func @small_weights_take_short_blocks_in_one_stretch
// CHECK: loop.schedule = {block_tiles = 8 : i64, depth_step = 64 : i64, epilogue = "stack", epilogue_unroll = 2
// CHECK-SAME: kind = "gemm", prefetch = 0
// CHECK-SAME: tile = [6, 2]
func.func @small_weights_take_short_blocks_in_one_stretch(%arg0: tensor<96x64xf32>, %panels: tensor<2x64x16xf32>) -> tensor<96x32xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<96x64xf32>, tensor<2x64x16xf32>) -> tensor<96x32xf32>
  return %1 : tensor<96x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_deep_product_is_blocked_and_prefetched
// CHECK: loop.schedule = {block_tiles = 44 : i64, depth_step = 2000 : i64
// CHECK-SAME: prefetch = 1
func.func @a_deep_product_is_blocked_and_prefetched(%arg0: tensor<96x6000xf32>, %panels: tensor<2x6000x16xf32>) -> tensor<96x32xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<96x6000xf32>, tensor<2x6000x16xf32>) -> tensor<96x32xf32>
  return %1 : tensor<96x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_narrow_panel_has_a_taller_tile
// CHECK: loop.schedule = {{.*}}tile = [8, 1]
func.func @a_narrow_panel_has_a_taller_tile(%arg0: tensor<96x64xf32>, %panels: tensor<1x64x8xf32>) -> tensor<96x8xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<96x64xf32>, tensor<1x64x8xf32>) -> tensor<96x8xf32>
  return %1 : tensor<96x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_shallow_product_finishes_in_registers
// CHECK: loop.schedule = {{.*}}epilogue = "registers"
func.func @a_shallow_product_finishes_in_registers(%arg0: tensor<120x16xf32>, %panels: tensor<2x16x16xf32>) -> tensor<120x32xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<120x16xf32>, tensor<2x16x16xf32>) -> tensor<120x32xf32>
  return %1 : tensor<120x32xf32>
}

// -----

// CHECK-LABEL: func.func @not_with_a_heavy_epilogue
// CHECK: loop.schedule = {{.*}}epilogue = "stack"
func.func @not_with_a_heavy_epilogue(%arg0: tensor<120x16xf32>, %panels: tensor<2x16x16xf32>) -> tensor<120x32xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<120x16xf32>, tensor<2x16x16xf32>) -> tensor<120x32xf32>
  %2 = "prim.tanh"(%1) : (tensor<120x32xf32>) -> tensor<120x32xf32>
  return %2 : tensor<120x32xf32>
}

// -----

// CHECK-LABEL: func.func @nor_with_a_ragged_panel_and_no_masks
// CHECK: loop.schedule = {{.*}}epilogue = "stack"
func.func @nor_with_a_ragged_panel_and_no_masks(%arg0: tensor<120x16xf32>, %panels: tensor<2x16x16xf32>) -> tensor<120x30xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 30, packing = "plain"} : (tensor<120x16xf32>, tensor<2x16x16xf32>) -> tensor<120x30xf32>
  return %1 : tensor<120x30xf32>
}

// -----

// CHECK-LABEL: func.func @a_transposed_right_side_is_packed_in_squares
// CHECK: loop.schedule = {{.*}}items_per_thread = 6
// CHECK-SAME: transpose_panels = true
func.func @a_transposed_right_side_is_packed_in_squares(%arg0: tensor<12x16xf32>, %arg1: tensor<32x16xf32>) -> tensor<12x32xf32> {
  %0 = "prim.transpose"(%arg1) {perm = [1, 0]} : (tensor<32x16xf32>) -> tensor<16x32xf32>
  %1 = "prim.dot"(%arg0, %0) : (tensor<12x16xf32>, tensor<16x32xf32>) -> tensor<12x32xf32>
  return %1 : tensor<12x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_plain_right_side_is_packed_by_rows
// CHECK: loop.schedule = {{.*}}transpose_panels = false
func.func @a_plain_right_side_is_packed_by_rows(%arg0: tensor<12x16xf32>, %arg1: tensor<16x32xf32>) -> tensor<12x32xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<12x16xf32>, tensor<16x32xf32>) -> tensor<12x32xf32>
  return %0 : tensor<12x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_convolution_takes_as_many_taps_as_fit_in_l2
// CHECK: loop.schedule = {{.*}}depth_step = 256
// CHECK-SAME: tap_step = 7
// CHECK-SAME: unroll_taps = false
func.func @a_convolution_takes_as_many_taps_as_fit_in_l2(%arg0: tensor<1x16x16x256xf32>, %arg1: tensor<5x5x256x16xf32>) -> tensor<1x8x8x16xf32> {
  %1 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1, low = [2, 2], size = [8, 8], strides = [2, 2]} : (tensor<1x16x16x256xf32>, tensor<5x5x256x16xf32>) -> tensor<1x8x8x16xf32>
  return %1 : tensor<1x8x8x16xf32>
}

// -----

// CHECK-LABEL: func.func @a_depthwise_row_is_cut_in_even_runs
// CHECK: loop.schedule = {grain = 3000 : i64, kind = "depthwise", run = 5 : i64, unroll = 1 : i64}
func.func @a_depthwise_row_is_cut_in_even_runs(%arg0: tensor<1x4x10x16xf32>) -> tensor<1x4x10x16xf32> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<3x3x1x16xf32>} : () -> tensor<3x3x1x16xf32>
  %1 = "prim.conv"(%arg0, %0) {dilations = [1, 1], groups = 16, low = [1, 1], size = [4, 10], strides = [1, 1]} : (tensor<1x4x10x16xf32>, tensor<3x3x1x16xf32>) -> tensor<1x4x10x16xf32>
  return %1 : tensor<1x4x10x16xf32>
}

// -----

// CHECK-LABEL: func.func @winograd_carries_the_schedule_of_its_fallback
// CHECK: "loop.winograd_conv"
// CHECK: loop.schedule = {direct = {block_tiles {{.*}}kind = "gemm"{{.*}}}, grain = 3000 : i64, kind = "winograd_conv"
// CHECK-SAME: tile = [6, 2]
func.func @winograd_carries_the_schedule_of_its_fallback(%arg0: tensor<64x4x4x32xf32>, %arg1: tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  return %0 : tensor<64x4x4x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_light_map_takes_four_vectors_a_step
// CHECK: loop.schedule = {chunk = 170 : i64, grain = 3000 : i64, kind = "map", lanes = "result", parallel_axis = 0 : i64
// CHECK-SAME: unroll = 4
func.func @a_light_map_takes_four_vectors_a_step(%arg0: tensor<4096xf32>) -> tensor<4096xf32> {
  %0 = "prim.abs"(%arg0) : (tensor<4096xf32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// -----

// CHECK-LABEL: func.func @a_heavy_map_takes_two
// CHECK: loop.schedule = {{.*}}kind = "map"{{.*}}, unroll = 2
func.func @a_heavy_map_takes_two(%arg0: tensor<4096xf32>) -> tensor<4096xf32> {
  %0 = "prim.tanh"(%arg0) : (tensor<4096xf32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// -----

// CHECK-LABEL: func.func @short_rows_run_whole_inside_an_item
// CHECK: loop.schedule = {{.*}}parallel_axis = 0
func.func @short_rows_run_whole_inside_an_item(%arg0: tensor<500x16xf32>, %arg1: tensor<16xf32>) -> tensor<500x16xf32> {
  %0 = "prim.broadcast"(%arg1) {shape = [500, 16]} : (tensor<16xf32>) -> tensor<500x16xf32>
  %1 = "prim.add"(%arg0, %0) : (tensor<500x16xf32>, tensor<500x16xf32>) -> tensor<500x16xf32>
  return %1 : tensor<500x16xf32>
}

// -----

// CHECK-LABEL: func.func @long_rows_are_cut
// CHECK: loop.schedule = {{.*}}parallel_axis = 1
func.func @long_rows_are_cut(%arg0: tensor<4x5000xf32>, %arg1: tensor<5000xf32>) -> tensor<4x5000xf32> {
  %0 = "prim.broadcast"(%arg1) {shape = [4, 5000]} : (tensor<5000xf32>) -> tensor<4x5000xf32>
  %1 = "prim.add"(%arg0, %0) : (tensor<4x5000xf32>, tensor<4x5000xf32>) -> tensor<4x5000xf32>
  return %1 : tensor<4x5000xf32>
}

// -----

// CHECK-LABEL: func.func @a_row_sum_has_the_lanes_itself
// CHECK: loop.schedule = {{.*}}lanes = "reduction"{{.*}}reduction_unroll = [4]
func.func @a_row_sum_has_the_lanes_itself(%arg0: tensor<16x64xf32>) -> tensor<16xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "add"} : (tensor<16x64xf32>) -> tensor<16xf32>
  return %0 : tensor<16xf32>
}

// -----

// CHECK-LABEL: func.func @column_sums_go_side_by_side
// CHECK: loop.schedule = {{.*}}lanes = "result"{{.*}}reduction_unroll = [1], unroll = 4
func.func @column_sums_go_side_by_side(%arg0: tensor<16x64xf32>) -> tensor<64xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<16x64xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// -----

// CHECK-LABEL: func.func @a_softmax_keeps_its_exponentials
// CHECK: loop.schedule = {grain = 3000 : i64, keeps = [false, true], kind = "rows"
func.func @a_softmax_keeps_its_exponentials(%arg0: tensor<16x64xf32>) -> tensor<16x64xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "max_number"} : (tensor<16x64xf32>) -> tensor<16xf32>
  %1 = "prim.reshape"(%0) {shape = [16, 1]} : (tensor<16xf32>) -> tensor<16x1xf32>
  %2 = "prim.broadcast"(%1) {shape = [16, 64]} : (tensor<16x1xf32>) -> tensor<16x64xf32>
  %3 = "prim.sub"(%arg0, %2) : (tensor<16x64xf32>, tensor<16x64xf32>) -> tensor<16x64xf32>
  %4 = "prim.exp"(%3) : (tensor<16x64xf32>) -> tensor<16x64xf32>
  %5 = "prim.reduce"(%4) {axes = [1], combine = "add"} : (tensor<16x64xf32>) -> tensor<16xf32>
  %6 = "prim.reshape"(%5) {shape = [16, 1]} : (tensor<16xf32>) -> tensor<16x1xf32>
  %7 = "prim.broadcast"(%6) {shape = [16, 64]} : (tensor<16x1xf32>) -> tensor<16x64xf32>
  %8 = "prim.div"(%4, %7) : (tensor<16x64xf32>, tensor<16x64xf32>) -> tensor<16x64xf32>
  return %8 : tensor<16x64xf32>
}

// -----

// CHECK-LABEL: func.func @a_cheap_value_is_not_kept
// CHECK: loop.schedule = {{.*}}keeps = [false], kind = "rows"
func.func @a_cheap_value_is_not_kept(%arg0: tensor<16x64xf32>) -> tensor<16x64xf32> {
  %0 = "prim.abs"(%arg0) : (tensor<16x64xf32>) -> tensor<16x64xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "add"} : (tensor<16x64xf32>) -> tensor<16xf32>
  %2 = "prim.reshape"(%1) {shape = [16, 1]} : (tensor<16xf32>) -> tensor<16x1xf32>
  %3 = "prim.broadcast"(%2) {shape = [16, 64]} : (tensor<16x1xf32>) -> tensor<16x64xf32>
  %4 = "prim.div"(%0, %3) : (tensor<16x64xf32>, tensor<16x64xf32>) -> tensor<16x64xf32>
  return %4 : tensor<16x64xf32>
}

// -----

// CHECK-LABEL: func.func @a_transpose_goes_in_squares
// CHECK: loop.schedule = {axis = 1 : i64, grain = 3000 : i64, kind = "transpose"}
func.func @a_transpose_goes_in_squares(%arg0: tensor<2x16x32xf32>) -> tensor<2x32x16xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [0, 2, 1]} : (tensor<2x16x32xf32>) -> tensor<2x32x16xf32>
  return %0 : tensor<2x32x16xf32>
}

// -----

// CHECK-LABEL: func.func @one_that_keeps_its_rows_does_not
// CHECK: loop.schedule = {{.*}}kind = "map"
func.func @one_that_keeps_its_rows_does_not(%arg0: tensor<2x16x32xf32>) -> tensor<16x2x32xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0, 2]} : (tensor<2x16x32xf32>) -> tensor<16x2x32xf32>
  return %0 : tensor<16x2x32xf32>
}

// -----

// CHECK-LABEL: func.func @each_part_of_a_concatenation_has_its_own
// CHECK: loop.schedule = [{block_tiles {{.*}}kind = "gemm"{{.*}}}, {chunk {{.*}}kind = "map"{{.*}}}]
func.func @each_part_of_a_concatenation_has_its_own(%arg0: tensor<12x16xf32>, %panels: tensor<1x16x16xf32>) -> tensor<12x32xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
  %2 = "prim.abs"(%arg0) : (tensor<12x16xf32>) -> tensor<12x16xf32>
  %3 = "prim.concat"(%1, %2) {axis = 1} : (tensor<12x16xf32>, tensor<12x16xf32>) -> tensor<12x32xf32>
  return %3 : tensor<12x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_scatter_is_serial
// CHECK: loop.schedule = {kind = "serial"}
func.func @a_scatter_is_serial(%arg0: tensor<8x4xf32>, %arg1: tensor<2xi32>, %arg2: tensor<2x4xf32>) -> tensor<8x4xf32> {
  %0 = "prim.scatter"(%arg0, %arg1, %arg2) {combine = "add"} : (tensor<8x4xf32>, tensor<2xi32>, tensor<2x4xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_schedule_that_is_there_is_kept
// CHECK: loop.schedule = {grain = 7 : i64, kind = "parallel"}
// CHECK: loop.schedule = {grain = 3000 : i64, kind = "parallel"}
module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_schedule_that_is_there_is_kept(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
    %0 = "loop.kernel"(%x) ({
    ^bb0(%a: tensor<4x8xf32>):
      %1 = "prim.scan"(%a) {axis = 1, combine = "add"} : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%1) : (tensor<4x8xf32>) -> ()
    }) {loop.schedule = {kind = "parallel", grain = 7}} : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %2 = "prim.scan"(%0) {axis = 1, combine = "add"} : (tensor<4x8xf32>) -> tensor<4x8xf32>
    return %2 : tensor<4x8xf32>
  }
}

// -----

// CHECK-LABEL: func.func @one_row_reads_large_weights_in_streams
// CHECK: loop.schedule = {{.*}}streams = 8
func.func @one_row_reads_large_weights_in_streams(%arg0: tensor<1x512xf32>, %panels: tensor<64x512x16xf32>) -> tensor<1x1024xf32> {
  %1 = "loop.matmul"(%arg0, %panels) {accumulate = f32, columns = 1024, packing = "plain"} : (tensor<1x512xf32>, tensor<64x512x16xf32>) -> tensor<1x1024xf32>
  return %1 : tensor<1x1024xf32>
}

// -----

// CHECK-LABEL: func.func @long_masked_attention_may_skip
// CHECK: loop.schedule = {{.*}}key_panels = 16 : i64, kind = "attention", skips = true
func.func @long_masked_attention_may_skip(%q: tensor<512x64xf32>, %k: tensor<64x512xf32>, %v: tensor<512x64xf32>, %mask: tensor<512x512xf32>) -> tensor<512x64xf32> {
  %0 = "loop.attention"(%q, %k, %v, %mask) {accumulate = f32, steps = [["add", 2, 0, f32]]} : (tensor<512x64xf32>, tensor<64x512xf32>, tensor<512x64xf32>, tensor<512x512xf32>) -> tensor<512x64xf32>
  return %0 : tensor<512x64xf32>
}

// -----

// CHECK-LABEL: func.func @a_score_that_divides_has_no_bound
// CHECK: loop.schedule = {{.*}}kind = "attention", skips = false
func.func @a_score_that_divides_has_no_bound(%q: tensor<512x64xf32>, %k: tensor<64x512xf32>, %v: tensor<512x64xf32>, %mask: tensor<512x512xf32>) -> tensor<512x64xf32> {
  %0 = "loop.attention"(%q, %k, %v, %mask) {accumulate = f32, steps = [["div", 2, 1, f32]]} : (tensor<512x64xf32>, tensor<64x512xf32>, tensor<512x64xf32>, tensor<512x512xf32>) -> tensor<512x64xf32>
  return %0 : tensor<512x64xf32>
}
