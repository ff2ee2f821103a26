// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @stages_past_shared_memory(%arg0: tensor<64x128xf32>, %arg1: tensor<128x64xf32>) -> tensor<64x64xf32> {
    // expected-error@+1 {{bytes of shared memory, but sm_80 has 166912}}
    %0 = "loop.kernel"(%arg0, %arg1) ({
    ^bb0(%arg2: tensor<64x128xf32>, %arg3: tensor<128x64xf32>):
      %1 = "loop.tiled_dot"(%arg2, %arg3) {accumulate = f32, dtype = f32} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
      "prim.yield"(%1) : (tensor<64x64xf32>) -> ()
    }) {loop.schedule = {along_sum = [true, false], epilogue_width = 4, kind = "gemm", multiplier = "fma", stages = 8, tile = [256, 128], warps = [4, 2]}} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
    return %0 : tensor<64x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @sums_past_the_registers(%arg0: tensor<64x128xf32>, %arg1: tensor<128x64xf32>) -> tensor<64x64xf32> {
    // expected-error@+1 {{the sums of a 128x128 tile do not fit in the registers of 64 threads}}
    %0 = "loop.kernel"(%arg0, %arg1) ({
    ^bb0(%arg2: tensor<64x128xf32>, %arg3: tensor<128x64xf32>):
      %1 = "loop.tiled_dot"(%arg2, %arg3) {accumulate = f32, dtype = f32} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
      "prim.yield"(%1) : (tensor<64x64xf32>) -> ()
    }) {loop.schedule = {along_sum = [true, false], epilogue_width = 4, kind = "gemm", multiplier = "fma", stages = 4, tile = [128, 128], warps = [2, 1]}} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
    return %0 : tensor<64x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @too_little_for_each_warp(%arg0: tensor<64x128xf32>, %arg1: tensor<128x64xf32>) -> tensor<64x64xf32> {
    // expected-error@+1 {{each warp needs at least 16 rows and columns}}
    %0 = "loop.kernel"(%arg0, %arg1) ({
    ^bb0(%arg2: tensor<64x128xf32>, %arg3: tensor<128x64xf32>):
      %1 = "loop.tiled_dot"(%arg2, %arg3) {accumulate = f32, dtype = f32} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
      "prim.yield"(%1) : (tensor<64x64xf32>) -> ()
    }) {loop.schedule = {along_sum = [true, false], epilogue_width = 4, kind = "gemm", multiplier = "fma", stages = 4, tile = [64, 64], warps = [8, 1]}} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
    return %0 : tensor<64x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @tf32_is_the_targets_to_allow(%arg0: tensor<64x128xf32>, %arg1: tensor<128x64xf32>) -> tensor<64x64xf32> {
    // expected-error@+1 {{multiplies f32 by fma, not by tf32}}
    %0 = "loop.kernel"(%arg0, %arg1) ({
    ^bb0(%arg2: tensor<64x128xf32>, %arg3: tensor<128x64xf32>):
      %1 = "loop.tiled_dot"(%arg2, %arg3) {accumulate = f32, dtype = f32} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
      "prim.yield"(%1) : (tensor<64x64xf32>) -> ()
    }) {loop.schedule = {along_sum = [true, false], epilogue_width = 4, kind = "gemm", multiplier = "tf32", stages = 4, tile = [64, 64], warps = [2, 2]}} : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
    return %0 : tensor<64x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @a_large_team_is_a_block(%arg0: tensor<4x64xf32>) -> tensor<4x64xf32> {
    // expected-error@+1 {{a team of more than a warp must be the whole block}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<4x64xf32>):
      %1 = "prim.reduce"(%arg1) {axes = [1], combine = "add"} : (tensor<4x64xf32>) -> tensor<4xf32>
      %2 = "prim.reshape"(%1) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
      %3 = "prim.broadcast"(%2) {shape = [4, 64]} : (tensor<4x1xf32>) -> tensor<4x64xf32>
      %4 = "prim.sub"(%arg1, %3) : (tensor<4x64xf32>, tensor<4x64xf32>) -> tensor<4x64xf32>
      "prim.yield"(%4) : (tensor<4x64xf32>) -> ()
    }) {loop.schedule = {kind = "rows", reduction_unroll = [32], reduction_width = [4], team = 128, threads = 64, unroll = 32, width = 4}} : (tensor<4x64xf32>) -> tensor<4x64xf32>
    return %0 : tensor<4x64xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @a_block_scans_only_rows(%arg0: tensor<100x2xf32>) -> tensor<100x2xf32> {
    // expected-error@+1 {{a block can scan only the last axis}}
    %0 = "loop.kernel"(%arg0) ({
    ^bb0(%arg1: tensor<100x2xf32>):
      %1 = "prim.scan"(%arg1) {axis = 0, combine = "add"} : (tensor<100x2xf32>) -> tensor<100x2xf32>
      "prim.yield"(%1) : (tensor<100x2xf32>) -> ()
    }) {loop.schedule = {kind = "scan", line_for = "block", threads = 32}} : (tensor<100x2xf32>) -> tensor<100x2xf32>
    return %0 : tensor<100x2xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @ldmatrix_cannot_transpose_bytes(%arg0: tensor<64x128xui8>, %arg1: tensor<128x64xi8>) -> tensor<64x64xi32> {
    // expected-error@+1 {{tiles of bytes must run along the sum}}
    %0 = "loop.kernel"(%arg0, %arg1) ({
    ^bb0(%arg2: tensor<64x128xui8>, %arg3: tensor<128x64xi8>):
      %1 = "loop.tiled_dot"(%arg2, %arg3) {accumulate = i32, dtype = i32} : (tensor<64x128xui8>, tensor<128x64xi8>) -> tensor<64x64xi32>
      "prim.yield"(%1) : (tensor<64x64xi32>) -> ()
    }) {loop.schedule = {along_sum = [true, false], epilogue_width = 4, kind = "gemm", multiplier = "mma", stages = 4, tile = [64, 64], warps = [2, 2]}} : (tensor<64x128xui8>, tensor<128x64xi8>) -> tensor<64x64xi32>
    return %0 : tensor<64x64xi32>
  }
}
