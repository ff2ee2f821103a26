// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_misspelt_field(%arg0: tensor<64xf32>) -> tensor<64xf32> {
    // expected-error@+1 {{loop.schedule has no field 'unrol'; did you mean unroll?}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<64xf32>):
      %1 = "prim.abs"(%arg1) : (tensor<64xf32>) -> tensor<64xf32>
      "prim.yield"(%1) : (tensor<64xf32>) -> ()
    }) {loop.schedule = {chunk = 170, grain = 3000, kind = "map", lanes = "result", parallel_axis = 0, reduction_unroll = [], unrol = 4}} : (tensor<64xf32>) -> tensor<64xf32>
    return %0 : tensor<64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_missing_field(%arg0: tensor<64xf32>) -> tensor<64xf32> {
    // expected-error@+1 {{'grain' of loop.schedule is missing}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<64xf32>):
      %1 = "prim.abs"(%arg1) : (tensor<64xf32>) -> tensor<64xf32>
      "prim.yield"(%1) : (tensor<64xf32>) -> ()
    }) {loop.schedule = {chunk = 170, kind = "map", lanes = "result", parallel_axis = 0, reduction_unroll = [], unroll = 4}} : (tensor<64xf32>) -> tensor<64xf32>
    return %0 : tensor<64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_value_out_of_range(%arg0: tensor<64xf32>) -> tensor<64xf32> {
    // expected-error@+1 {{'unroll' of loop.schedule must be 1, 2 or 4, got 3}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<64xf32>):
      %1 = "prim.abs"(%arg1) : (tensor<64xf32>) -> tensor<64xf32>
      "prim.yield"(%1) : (tensor<64xf32>) -> ()
    }) {loop.schedule = {chunk = 170, grain = 3000, kind = "map", lanes = "result", parallel_axis = 0, reduction_unroll = [], unroll = 3}} : (tensor<64xf32>) -> tensor<64xf32>
    return %0 : tensor<64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_kind_for_other_kernels(%arg0: tensor<64xf32>) -> tensor<64xf32> {
    // expected-error@+1 {{the kind of this loop.schedule must be 'map', 'rows' or 'transpose', got 'gemm'}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<64xf32>):
      %1 = "prim.abs"(%arg1) : (tensor<64xf32>) -> tensor<64xf32>
      "prim.yield"(%1) : (tensor<64xf32>) -> ()
    }) {loop.schedule = {chunk = 170, grain = 3000, kind = "gemm", lanes = "result", parallel_axis = 0, reduction_unroll = [], unroll = 4}} : (tensor<64xf32>) -> tensor<64xf32>
    return %0 : tensor<64xf32>
  }
}

// -----

module attributes {gk.note = {arch = "avx2", has_bf16 = false, l2_bytes = 524288}} {
  func.func @a_schedule_with_no_target(%arg0: tensor<64xf32>) -> tensor<64xf32> {
    // expected-error@+1 {{a loop.schedule is for one target, so the module needs a loop.target}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<64xf32>):
      %1 = "prim.abs"(%arg1) : (tensor<64xf32>) -> tensor<64xf32>
      "prim.yield"(%1) : (tensor<64xf32>) -> ()
    }) {loop.schedule = {chunk = 170, grain = 3000, kind = "map", lanes = "result", parallel_axis = 0, reduction_unroll = [], unroll = 4}} : (tensor<64xf32>) -> tensor<64xf32>
    return %0 : tensor<64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_tile_past_the_registers(%arg0: tensor<12x16xf32>) -> tensor<12x16xf32> {
    %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<1x16x16xf32>} : () -> tensor<1x16x16xf32>
    // expected-error@+1 {{a 7x2 tile needs 17 registers, but avx2 has 16}}
    %1 = "loop.kernel"(%arg0, %0) ({
    ^bb0(%arg1: tensor<12x16xf32>, %arg2: tensor<1x16x16xf32>):
      %2 = "loop.matmul"(%arg1, %arg2) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
      "prim.yield"(%2) : (tensor<12x16xf32>) -> ()
    }) {loop.schedule = {block_tiles = 8, depth_step = 16, epilogue = "stack", epilogue_unroll = 2, grain = 3000, items_per_thread = 0, kind = "gemm", prefetch = 0, streams = 1, sums_in_flight = 8, tap_step = 1, tile = [7, 2], transpose_panels = false, unroll = 4, unroll_taps = true}} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
    return %1 : tensor<12x16xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_tile_narrower_than_its_panel(%arg0: tensor<12x16xf32>) -> tensor<12x16xf32> {
    %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<1x16x16xf32>} : () -> tensor<1x16x16xf32>
    // expected-error@+1 {{the tile has 1 vectors, but the weights are packed in panels of 2}}
    %1 = "loop.kernel"(%arg0, %0) ({
    ^bb0(%arg1: tensor<12x16xf32>, %arg2: tensor<1x16x16xf32>):
      %2 = "loop.matmul"(%arg1, %arg2) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
      "prim.yield"(%2) : (tensor<12x16xf32>) -> ()
    }) {loop.schedule = {block_tiles = 8, depth_step = 16, epilogue = "stack", epilogue_unroll = 2, grain = 3000, items_per_thread = 0, kind = "gemm", prefetch = 0, streams = 1, sums_in_flight = 8, tap_step = 1, tile = [6, 1], transpose_panels = false, unroll = 4, unroll_taps = true}} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
    return %1 : tensor<12x16xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @registers_cannot_hold_a_sum_between_stretches(%arg0: tensor<12x16xf32>) -> tensor<12x16xf32> {
    %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<1x16x16xf32>} : () -> tensor<1x16x16xf32>
    // expected-error@+1 {{an epilogue on the registers needs the whole sum in one stretch}}
    %1 = "loop.kernel"(%arg0, %0) ({
    ^bb0(%arg1: tensor<12x16xf32>, %arg2: tensor<1x16x16xf32>):
      %2 = "loop.matmul"(%arg1, %arg2) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
      "prim.yield"(%2) : (tensor<12x16xf32>) -> ()
    }) {loop.schedule = {block_tiles = 8, depth_step = 8, epilogue = "registers", epilogue_unroll = 2, grain = 3000, items_per_thread = 0, kind = "gemm", prefetch = 0, streams = 1, sums_in_flight = 8, tap_step = 1, tile = [6, 2], transpose_panels = false, unroll = 4, unroll_taps = true}} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
    return %1 : tensor<12x16xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_block_past_the_stack(%arg0: tensor<12x16xf32>) -> tensor<12x16xf32> {
    %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<1x16x16xf32>} : () -> tensor<1x16x16xf32>
    // expected-error@+1 {{bytes of stack}}
    %1 = "loop.kernel"(%arg0, %0) ({
    ^bb0(%arg1: tensor<12x16xf32>, %arg2: tensor<1x16x16xf32>):
      %2 = "loop.matmul"(%arg1, %arg2) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
      "prim.yield"(%2) : (tensor<12x16xf32>) -> ()
    }) {loop.schedule = {block_tiles = 100000, depth_step = 16, epilogue = "stack", epilogue_unroll = 2, grain = 3000, items_per_thread = 0, kind = "gemm", prefetch = 0, streams = 1, sums_in_flight = 8, tap_step = 1, tile = [6, 2], transpose_panels = false, unroll = 4, unroll_taps = true}} : (tensor<12x16xf32>, tensor<1x16x16xf32>) -> tensor<12x16xf32>
    return %1 : tensor<12x16xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_list_for_each_reduction(%arg0: tensor<4x64xf32>) -> tensor<4x64xf32> {
    // expected-error@+1 {{'keeps' must have one entry for each of the 1 reductions}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<4x64xf32>):
      %1 = "prim.reduce"(%arg1) {axes = [1], combine = "add"} : (tensor<4x64xf32>) -> tensor<4xf32>
      %2 = "prim.reshape"(%1) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
      %3 = "prim.broadcast"(%2) {shape = [4, 64]} : (tensor<4x1xf32>) -> tensor<4x64xf32>
      %4 = "prim.sub"(%arg1, %3) : (tensor<4x64xf32>, tensor<4x64xf32>) -> tensor<4x64xf32>
      "prim.yield"(%4) : (tensor<4x64xf32>) -> ()
    }) {loop.schedule = {grain = 3000, keeps = [], kind = "rows", lanes = "result", reduction_unroll = [4], unroll = 4}} : (tensor<4x64xf32>) -> tensor<4x64xf32>
    return %0 : tensor<4x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @threads_cannot_share_a_rows_reduction(%arg0: tensor<4x64xf32>) -> tensor<4x64xf32> {
    // expected-error@+1 {{use the kind 'rows'}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<4x64xf32>):
      %1 = "prim.reduce"(%arg1) {axes = [1], combine = "add"} : (tensor<4x64xf32>) -> tensor<4xf32>
      %2 = "prim.reshape"(%1) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
      %3 = "prim.broadcast"(%2) {shape = [4, 64]} : (tensor<4x1xf32>) -> tensor<4x64xf32>
      %4 = "prim.sub"(%arg1, %3) : (tensor<4x64xf32>, tensor<4x64xf32>) -> tensor<4x64xf32>
      "prim.yield"(%4) : (tensor<4x64xf32>) -> ()
    }) {loop.schedule = {grain = 3000, chunk = 1, kind = "map", parallel_axis = 1, lanes = "result", reduction_unroll = [4], unroll = 4}} : (tensor<4x64xf32>) -> tensor<4x64xf32>
    return %0 : tensor<4x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_transpose_along_its_last_axis(%arg0: tensor<16x16xf32>) -> tensor<16x16xf32> {
    // expected-error@+1 {{a transpose needs an 'axis' outside the last loop}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<16x16xf32>):
      %1 = "prim.transpose"(%arg1) {perm = [1, 0]} : (tensor<16x16xf32>) -> tensor<16x16xf32>
      "prim.yield"(%1) : (tensor<16x16xf32>) -> ()
    }) {loop.schedule = {axis = 1, grain = 3000, kind = "transpose"}} : (tensor<16x16xf32>) -> tensor<16x16xf32>
    return %0 : tensor<16x16xf32>
  }
}
