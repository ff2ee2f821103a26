// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

func.func @a_misspelt_primitive(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{there is no operation prim.negg; did you mean prim.neg?}}
  %0 = "prim.negg"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @a_misspelt_loop_op(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{there is no operation loop.matmull; did you mean loop.matmul?}}
  %0 = "loop.matmull"(%arg0, %arg1) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @a_misspelt_attribute(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{prim.abs takes no attribute loop.appart; did you mean loop.apart?}}
  %0 = "prim.abs"(%arg0) {loop.appart} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @only_halves_are_left_unrounded(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{loop.unrounded is for a scalar operation that gives 16-bit floats}}
  %0 = "prim.abs"(%arg0) {loop.unrounded} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @a_scan_takes_no_epilogue(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{prim.scan must be the only operation of its kernel}}
  %0 = "loop.kernel"(%arg0) ({
  ^bb0(%arg1: tensor<4xf32>):
    %1 = "prim.scan"(%arg1) {axis = 0, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
    %2 = "prim.abs"(%1) : (tensor<4xf32>) -> tensor<4xf32>
    "prim.yield"(%2) : (tensor<4xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @a_concatenation_comes_last(%arg0: tensor<4xf32>) -> tensor<8xf32> {
  // expected-error@+1 {{prim.concat can only be the last operation of a kernel}}
  %0 = "loop.kernel"(%arg0) ({
  ^bb0(%arg1: tensor<4xf32>):
    %1 = "prim.concat"(%arg1, %arg1) {axis = 0} : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
    %2 = "prim.abs"(%1) : (tensor<8xf32>) -> tensor<8xf32>
    "prim.yield"(%2) : (tensor<8xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @a_dot_has_no_emitter(%arg0: tensor<8x8xf32>, %arg1: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{prim.dot cannot be in a kernel}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<8x8xf32>):
    %1 = "prim.dot"(%arg2, %arg3) : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    "prim.yield"(%1) : (tensor<8x8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @a_table_must_be_an_argument(%arg0: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error@+1 {{a prim.constant in a kernel has one element}}
  %0 = "loop.kernel"(%arg0) ({
  ^bb0(%arg1: tensor<2xf32>):
    %1 = "prim.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
    %2 = "prim.add"(%arg1, %1) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    "prim.yield"(%2) : (tensor<2xf32>) -> ()
  }) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @two_contractions_in_a_nest(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{a loop nest has at most one contraction}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<1x8x8xf32>):
    %1 = "loop.matmul"(%arg2, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    %2 = "loop.matmul"(%1, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    "prim.yield"(%2) : (tensor<8x8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @a_contraction_and_a_reduction(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8xf32> {
  // expected-error@+1 {{cannot have both loop.matmul and prim.reduce}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<1x8x8xf32>):
    %1 = "loop.matmul"(%arg2, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    %2 = "prim.reduce"(%1) {axes = [1], combine = "add"} : (tensor<8x8xf32>) -> tensor<8xf32>
    "prim.yield"(%2) : (tensor<8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @a_matmul_reads_memory(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{loop.matmul cannot read operand 0 through prim.abs}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<1x8x8xf32>):
    %1 = "prim.abs"(%arg2) : (tensor<8x8xf32>) -> tensor<8x8xf32>
    %2 = "loop.matmul"(%1, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    "prim.yield"(%2) : (tensor<8x8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @a_matmul_cannot_read_backwards(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{loop.matmul cannot step along the rows}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<1x8x8xf32>):
    %1 = "prim.slice"(%arg2) {shape = [8, 8], start = [0, 7], step = [1, -1]} : (tensor<8x8xf32>) -> tensor<8x8xf32>
    %2 = "loop.matmul"(%1, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    "prim.yield"(%2) : (tensor<8x8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @an_epilogue_keeps_every_element(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<4x8xf32> {
  // expected-error@+1 {{prim.slice cannot be in the epilogue of loop.matmul}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<1x8x8xf32>):
    %1 = "loop.matmul"(%arg2, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    %2 = "prim.slice"(%1) {shape = [4, 8], start = [0, 0], step = [1, 1]} : (tensor<8x8xf32>) -> tensor<4x8xf32>
    "prim.yield"(%2) : (tensor<4x8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

func.func @an_epilogue_has_one_sum_at_a_time(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{an epilogue must read each element of loop.matmul at one place}}
  %0 = "loop.kernel"(%arg0, %arg1) ({
  ^bb0(%arg2: tensor<8x8xf32>, %arg3: tensor<1x8x8xf32>):
    %1 = "loop.matmul"(%arg2, %arg3) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    %2 = "prim.transpose"(%1) {perm = [1, 0]} : (tensor<8x8xf32>) -> tensor<8x8xf32>
    %3 = "prim.add"(%1, %2) : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    "prim.yield"(%3) : (tensor<8x8xf32>) -> ()
  }) : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @a_pad_does_not_guard_a_reduction(%arg0: tensor<4x4xf32>) -> tensor<6xf32> {
  // expected-error@+1 {{prim.pad cannot take the result of a reduction}}
  %0 = "loop.kernel"(%arg0) ({
  ^bb0(%arg1: tensor<4x4xf32>):
    %1 = "prim.reduce"(%arg1) {axes = [1], combine = "add"} : (tensor<4x4xf32>) -> tensor<4xf32>
    %2 = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
    %3 = "prim.pad"(%1, %2) {low = [1], shape = [6], step = [1]} : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
    "prim.yield"(%3) : (tensor<6xf32>) -> ()
  }) : (tensor<4x4xf32>) -> tensor<6xf32>
  return %0 : tensor<6xf32>
}

// -----

func.func @an_unknown_packing(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{a packing is one of plain, bf16x2, f32x2, i8x4, i8x2x2, i8x2, i16x2, got 'int8x4'}}
  %0 = "loop.matmul"(%arg0, %arg1) {accumulate = f32, columns = 8, packing = "int8x4"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @a_packing_of_another_type(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{the packing 'bf16x2' does not sum f32 times panels of f32 in f32}}
  %0 = "loop.matmul"(%arg0, %arg1) {accumulate = f32, columns = 8, packing = "bf16x2"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @an_accumulator_that_no_kernel_has(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
  // expected-error@+1 {{does not sum f32 times panels of f32 in f16}}
  %0 = "loop.matmul"(%arg0, %arg1) {accumulate = f16, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @panels_for_narrower_vectors(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x12xf32>) -> tensor<8x12xf32> {
    // expected-error@+1 {{packed for another processor: panels 12 wide do not suit avx2}}
    %0 = "loop.matmul"(%arg0, %arg1) {accumulate = f32, columns = 12, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x12xf32>) -> tensor<8x12xf32>
    return %0 : tensor<8x12xf32>
  }
}

// -----

module attributes {loop.target = {arch = "sm_80"}} {
  func.func @a_cpus_op_on_a_gpu(%arg0: tensor<8x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<8x8xf32> {
    // expected-error@+1 {{loop.matmul is for a CPU, but the module's target is sm_80}}
    %0 = "loop.matmul"(%arg0, %arg1) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<8x8xf32>, tensor<1x8x8xf32>) -> tensor<8x8xf32>
    return %0 : tensor<8x8xf32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @a_gpus_op_on_a_cpu(%arg0: tensor<8x8xf32>) -> tensor<8x8xf32> {
    // expected-error@+1 {{loop.tiled_dot is for a GPU, but the module's target is avx2}}
    %0 = "loop.tiled_dot"(%arg0, %arg0) {accumulate = f32, dtype = f32} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    return %0 : tensor<8x8xf32>
  }
}

// -----

func.func @more_than_a_row_has(%arg0: tensor<2x4xf32>) -> tensor<2x5xi64> {
  // expected-error@+1 {{a row of 4 has no top 5}}
  %0 = "loop.top"(%arg0) {count = 5, descending = true} : (tensor<2x4xf32>) -> tensor<2x5xi64>
  return %0 : tensor<2x5xi64>
}

// -----

func.func @padding_before_unknown_channels(%arg0: tensor<1x4x?xf32, #gk.dims<[1, 4, c]>>, %arg1: tensor<1x1x?x8xf32, #gk.dims<[1, 1, 2 * c, 8]>>) -> tensor<1x4x8xf32> {
  // expected-error@+1 {{with unknown channels, a convolution's input must be padded beforehand}}
  %0 = "loop.conv"(%arg0, %arg1) {accumulate = f32, columns = 8, dilations = [1], low = [1], packing = "plain", size = [4], strides = [1], window = [2]} : (tensor<1x4x?xf32, #gk.dims<[1, 4, c]>>, tensor<1x1x?x8xf32, #gk.dims<[1, 1, 2 * c, 8]>>) -> tensor<1x4x8xf32>
  return %0 : tensor<1x4x8xf32>
}

// -----

func.func @padding_after_unknown_channels(%arg0: tensor<1x4x?xf32, #gk.dims<[1, 4, c]>>, %arg1: tensor<1x1x?x8xf32, #gk.dims<[1, 1, 2 * c, 8]>>) -> tensor<1x4x8xf32> {
  // expected-error@+1 {{with unknown channels, a convolution's input must be padded beforehand}}
  %0 = "loop.conv"(%arg0, %arg1) {accumulate = f32, columns = 8, dilations = [1], low = [0], packing = "plain", size = [4], strides = [1], window = [2]} : (tensor<1x4x?xf32, #gk.dims<[1, 4, c]>>, tensor<1x1x?x8xf32, #gk.dims<[1, 1, 2 * c, 8]>>) -> tensor<1x4x8xf32>
  return %0 : tensor<1x4x8xf32>
}
