// RUN: graphkiln opt %s --split-input-file -p pack-weights,fuse --verify-each | filecheck %s

// CHECK-LABEL: func.func @a_row_reduction_joins_its_reader
// CHECK: "loop.kernel"
// CHECK-NOT: "loop.kernel"
// CHECK: "prim.reduce"
// CHECK-NOT: "loop.kernel"
// CHECK: return
func.func @a_row_reduction_joins_its_reader(%arg0: tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>> {
  %0 = "prim.exp"(%arg0) : (tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "add"} : (tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?xf32, #gk.dims<[s0]>>
  %2 = "prim.reshape"(%1) {shape = [#gk.dim<s0>, 1]} : (tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?x1xf32, #gk.dims<[s0, 1]>>
  %3 = "prim.broadcast"(%2) {shape = [#gk.dim<s0>, 8]} : (tensor<?x1xf32, #gk.dims<[s0, 1]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>>
  %4 = "prim.div"(%0, %3) : (tensor<?x8xf32, #gk.dims<[s0, 8]>>, tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>>
  return %4 : tensor<?x8xf32, #gk.dims<[s0, 8]>>
}

// -----

// CHECK-LABEL: func.func @a_column_reduction_would_repeat_for_each_row
// CHECK: "loop.kernel"
// CHECK: "prim.reduce"
// CHECK: "loop.kernel"
// CHECK: "prim.div"
func.func @a_column_reduction_would_repeat_for_each_row(%arg0: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<4x8xf32>) -> tensor<8xf32>
  %1 = "prim.broadcast"(%0) {shape = [4, 8]} : (tensor<8xf32>) -> tensor<4x8xf32>
  %2 = "prim.div"(%arg0, %1) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %2 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_matmul_reads_a_view_and_takes_an_epilogue
// CHECK: "loop.kernel"
// CHECK-NEXT: ^bb0
// CHECK-NEXT: "prim.slice"
// CHECK-NEXT: "loop.matmul"
// CHECK-NEXT: "prim.tanh"
// CHECK-NOT: "loop.kernel"
// CHECK: return
func.func @a_matmul_reads_a_view_and_takes_an_epilogue(%arg0: tensor<4x8xf32>) -> tensor<4x4xf32> {
  %0 = "prim.slice"(%arg0) {shape = [4, 2], start = [0, 1], step = [1, 1]} : (tensor<4x8xf32>) -> tensor<4x2xf32>
  %1 = "prim.constant"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00], [4.000000e+00, 5.000000e+00, 6.000000e+00, 7.000000e+00]]> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %2 = "prim.dot"(%0, %1) : (tensor<4x2xf32>, tensor<2x4xf32>) -> tensor<4x4xf32>
  %3 = "prim.tanh"(%2) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %3 : tensor<4x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_matmul_packs_a_right_side_that_is_not_constant
// CHECK: "loop.kernel"
// CHECK: "prim.transpose"
// CHECK-NOT: "loop.kernel"
// CHECK: "prim.pad"
// CHECK-NOT: "loop.kernel"
// CHECK: "loop.matmul"
func.func @a_matmul_packs_a_right_side_that_is_not_constant(%arg0: tensor<4x8xf32>, %arg1: tensor<21x8xf32>) -> tensor<4x21xf32> {
  %0 = "prim.transpose"(%arg1) {perm = [1, 0]} : (tensor<21x8xf32>) -> tensor<8x21xf32>
  %1 = "prim.dot"(%arg0, %0) : (tensor<4x8xf32>, tensor<8x21xf32>) -> tensor<4x21xf32>
  return %1 : tensor<4x21xf32>
}

// -----

// CHECK-LABEL: func.func @columns_are_reduced_together_before_a_transposing_reader
// CHECK: "prim.reduce"
// CHECK-NEXT: "prim.yield"
// CHECK: "loop.kernel"
// CHECK: "prim.sub"
func.func @columns_are_reduced_together_before_a_transposing_reader(%arg0: tensor<20x32xf32>) -> tensor<32x20xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<20x32xf32>) -> tensor<32xf32>
  %1 = "prim.broadcast"(%0) {shape = [20, 32]} : (tensor<32xf32>) -> tensor<20x32xf32>
  %2 = "prim.sub"(%arg0, %1) : (tensor<20x32xf32>, tensor<20x32xf32>) -> tensor<20x32xf32>
  %3 = "prim.transpose"(%2) {perm = [1, 0]} : (tensor<20x32xf32>) -> tensor<32x20xf32>
  return %3 : tensor<32x20xf32>
}

// -----

// CHECK-LABEL: func.func @columns_that_would_share_a_cache_set_are_copied
// CHECK: "loop.kernel"
// CHECK: "prim.transpose"
// CHECK: "loop.kernel"
// CHECK: "loop.matmul"
func.func @columns_that_would_share_a_cache_set_are_copied(%arg0: tensor<2x512xf32>) -> tensor<512x4xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0]} : (tensor<2x512xf32>) -> tensor<512x2xf32>
  %1 = "prim.constant"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00], [4.000000e+00, 5.000000e+00, 6.000000e+00, 7.000000e+00]]> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %2 = "prim.dot"(%0, %1) : (tensor<512x2xf32>, tensor<2x4xf32>) -> tensor<512x4xf32>
  return %2 : tensor<512x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_value_with_two_readers_is_computed_once
// CHECK: "prim.exp"
// CHECK-NOT: "prim.exp"
// CHECK: return
func.func @a_value_with_two_readers_is_computed_once(%arg0: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = "prim.exp"(%arg0) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "prim.neg"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "prim.abs"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  return %1, %2 : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_reshape_needs_no_kernel
// CHECK-NEXT: "loop.alias"
// CHECK-NEXT: return
func.func @a_reshape_needs_no_kernel(%arg0: tensor<8xf32>) -> tensor<2x4xf32> {
  %0 = "prim.reshape"(%arg0) {shape = [2, 4]} : (tensor<8xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func.func @strings_stay_outside_kernels
// CHECK-NEXT: "prim.concat"
// CHECK-NEXT: return
func.func @strings_stay_outside_kernels(%arg0: tensor<2x!tf_type.string>) -> tensor<4x!tf_type.string> {
  %0 = "prim.concat"(%arg0, %arg0) {axis = 0 : i64} : (tensor<2x!tf_type.string>, tensor<2x!tf_type.string>) -> tensor<4x!tf_type.string>
  return %0 : tensor<4x!tf_type.string>
}
