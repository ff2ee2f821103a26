// RUN: graphkiln opt %s --split-input-file -p 'split-reductions{min-elements=100},fuse' --verify-each | filecheck %s

// CHECK-LABEL: func.func @columns_are_summed_in_parts
// CHECK: "loop.kernel"
// CHECK: "prim.reduce"{{.*}}(tensor<25x2x4xf32>) -> tensor<25x4xf32>
// CHECK: "loop.kernel"
// CHECK: "prim.reduce"
func.func @columns_are_summed_in_parts(%arg0: tensor<50x4xf32>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<50x4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @an_unknown_extent_is_taken_to_be_a_batch
// CHECK: "loop.kernel"
// CHECK: "prim.reduce"{{.*}}axes = [1, 2]
// CHECK: "loop.kernel"
// CHECK: "prim.reduce"{{.*}}axes = [0]
func.func @an_unknown_extent_is_taken_to_be_a_batch(%arg0: tensor<?x5x4xf32, #gk.dims<[s0, 5, 4]>>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0, 1], combine = "add"} : (tensor<?x5x4xf32, #gk.dims<[s0, 5, 4]>>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @rows_are_shared_as_they_are
// CHECK: "loop.kernel"
// CHECK-NOT: "loop.kernel"
// CHECK: return
func.func @rows_are_shared_as_they_are(%arg0: tensor<4x50xf32>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "add"} : (tensor<4x50xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @a_small_sum_is_left_whole
// CHECK: "loop.kernel"
// CHECK-NOT: "loop.kernel"
// CHECK: return
func.func @a_small_sum_is_left_whole(%arg0: tensor<50xf32>) -> tensor<f32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<50xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
