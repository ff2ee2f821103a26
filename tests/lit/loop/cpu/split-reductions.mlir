// RUN: graphkiln opt %s --split-input-file -p 'split-reductions{min-elements=100}' | filecheck %s

// CHECK-LABEL: func.func @columns_are_summed_in_parts
// CHECK-NEXT: [[CUT:%[a-z0-9]+]] = "prim.reshape"(%arg0) {shape = [25, 2, 4]}
// CHECK-NEXT: [[PARTS:%[a-z0-9]+]] = "prim.reduce"([[CUT]]) {axes = [1], combine = "add", loop.apart = true}
// CHECK-NEXT: "prim.reduce"([[PARTS]]) {axes = [0], combine = "add"}
func.func @columns_are_summed_in_parts(%arg0: tensor<50x4xf32>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<50x4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @an_unknown_extent_is_taken_to_be_a_batch
// CHECK: [[PARTS:%[a-z0-9]+]] = "prim.reduce"{{.*}}{axes = [1, 2], combine = "add", loop.apart = true}{{.*}}-> tensor<?x4xf32
// CHECK-NEXT: "prim.reduce"([[PARTS]]) {axes = [0], combine = "add"}
func.func @an_unknown_extent_is_taken_to_be_a_batch(%arg0: tensor<?x5x4xf32, #gk.dims<[s0, 5, 4]>>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0, 1], combine = "add"} : (tensor<?x5x4xf32, #gk.dims<[s0, 5, 4]>>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @rows_are_shared_as_they_are
// CHECK-NEXT: [[SUM:%[a-z0-9]+]] = "prim.reduce"(%arg0) {axes = [1], combine = "add"}
// CHECK-NEXT: return [[SUM]]
func.func @rows_are_shared_as_they_are(%arg0: tensor<4x50xf32>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "add"} : (tensor<4x50xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @a_small_sum_is_left_whole
// CHECK-NEXT: [[SUM:%[a-z0-9]+]] = "prim.reduce"(%arg0) {axes = [0], combine = "add"}
// CHECK-NEXT: return [[SUM]]
func.func @a_small_sum_is_left_whole(%arg0: tensor<50xf32>) -> tensor<f32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<50xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_kernel_is_left_as_it_is
// CHECK: ^bb0
// CHECK-NEXT: [[SUM:%[a-z0-9]+]] = "prim.reduce"(%arg1) {axes = [0], combine = "add"}
// CHECK-NEXT: "prim.yield"([[SUM]])
func.func @a_kernel_is_left_as_it_is(%arg0: tensor<50x4xf32>) -> tensor<4xf32> {
  %0 = "loop.kernel"(%arg0) ({
  ^bb0(%arg1: tensor<50x4xf32>):
    %1 = "prim.reduce"(%arg1) {axes = [0], combine = "add"} : (tensor<50x4xf32>) -> tensor<4xf32>
    "prim.yield"(%1) : (tensor<4xf32>) -> ()
  }) : (tensor<50x4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @large_images_are_summed_by_lines
// CHECK-NEXT: [[PARTS:%[a-z0-9]+]] = "prim.reduce"(%arg0) {axes = [2], combine = "add", loop.apart = true}
// CHECK-NEXT: "prim.reduce"([[PARTS]]) {axes = [0, 1], combine = "add"}
func.func @large_images_are_summed_by_lines(%arg0: tensor<4x32x32x300xf32>) -> tensor<300xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0, 1, 2], combine = "add"} : (tensor<4x32x32x300xf32>) -> tensor<300xf32>
  return %0 : tensor<300xf32>
}

// -----

// CHECK-LABEL: func.func @small_images_are_summed_whole
// CHECK-NEXT: [[PARTS:%[a-z0-9]+]] = "prim.reduce"(%arg0) {axes = [1, 2], combine = "max", loop.apart = true}
// CHECK-NEXT: "prim.reduce"([[PARTS]]) {axes = [0], combine = "max"}
func.func @small_images_are_summed_whole(%arg0: tensor<4x8x8x900xf32>) -> tensor<900xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0, 1, 2], combine = "max"} : (tensor<4x8x8x900xf32>) -> tensor<900xf32>
  return %0 : tensor<900xf32>
}

// -----

// CHECK-LABEL: func.func @the_pooling_of_one_image_is_left_whole
// CHECK-NEXT: [[SUM:%[a-z0-9]+]] = "prim.reduce"(%arg0) {axes = [0, 1, 2], combine = "add"}
// CHECK-NEXT: return [[SUM]]
func.func @the_pooling_of_one_image_is_left_whole(%arg0: tensor<1x32x32x300xf32>) -> tensor<300xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0, 1, 2], combine = "add"} : (tensor<1x32x32x300xf32>) -> tensor<300xf32>
  return %0 : tensor<300xf32>
}
