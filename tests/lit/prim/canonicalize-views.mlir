// RUN: graphkiln opt %s -p canonicalize --verify-each | filecheck %s

// CHECK-LABEL: func.func @transposes_cancel_across_a_layer
// CHECK-NOT: prim.transpose
// CHECK: "prim.add"(%arg0, {{.*}} -> tensor<5x2x3xf32>
// CHECK-NOT: prim.transpose
// CHECK: return
func.func @transposes_cancel_across_a_layer(%x: tensor<5x2x3xf32>, %bias: tensor<3x1xf32>) -> tensor<5x2x3xf32> {
  %0 = "prim.transpose"(%x) {perm = [0, 2, 1]} : (tensor<5x2x3xf32>) -> tensor<5x3x2xf32>
  %1 = "prim.broadcast"(%bias) {shape = [5, 3, 2]} : (tensor<3x1xf32>) -> tensor<5x3x2xf32>
  %2 = "prim.add"(%0, %1) : (tensor<5x3x2xf32>, tensor<5x3x2xf32>) -> tensor<5x3x2xf32>
  %3 = "prim.transpose"(%2) {perm = [0, 2, 1]} : (tensor<5x3x2xf32>) -> tensor<5x2x3xf32>
  return %3 : tensor<5x2x3xf32>
}

// CHECK-LABEL: func.func @a_transpose_goes_to_the_small_operand
// CHECK-NOT: "prim.transpose"(%arg0)
// CHECK: "prim.transpose"{{.*}}(tensor<2x3x1xf32>) -> tensor<1x3x2xf32>
// CHECK-NOT: "prim.transpose"
// CHECK: return
func.func @a_transpose_goes_to_the_small_operand(%arg0: tensor<8x3x2xf32>, %arg1: tensor<2x3x1xf32>) -> tensor<8x3x2xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [2, 1, 0]} : (tensor<8x3x2xf32>) -> tensor<2x3x8xf32>
  %1 = "prim.broadcast"(%arg1) {shape = [2, 3, 8]} : (tensor<2x3x1xf32>) -> tensor<2x3x8xf32>
  %2 = "prim.sub"(%0, %1) : (tensor<2x3x8xf32>, tensor<2x3x8xf32>) -> tensor<2x3x8xf32>
  %3 = "prim.transpose"(%2) {perm = [2, 1, 0]} : (tensor<2x3x8xf32>) -> tensor<8x3x2xf32>
  return %3 : tensor<8x3x2xf32>
}

// CHECK-LABEL: func.func @a_transpose_does_not_multiply
// CHECK-NEXT: %0 = "prim.transpose"(%arg0)
// CHECK-NEXT: %1 = "prim.add"(%0, %arg1)
// CHECK-NEXT: return %1
func.func @a_transpose_does_not_multiply(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "prim.add"(%0, %y) : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @slices_merge
// CHECK-NEXT: "prim.slice"(%arg0) {shape = [2], start = [7], step = [-2]}
func.func @slices_merge(%x: tensor<10xf32>) -> tensor<2xf32> {
  %0 = "prim.slice"(%x) {start = [1], step = [2], shape = [4]} : (tensor<10xf32>) -> tensor<4xf32>
  %1 = "prim.slice"(%0) {start = [3], step = [-1], shape = [2]} : (tensor<4xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: func.func @a_row_of_a_split_tensor
// CHECK-NEXT: %0 = "prim.slice"(%arg0) {shape = [1, 3], start = [2, 0]
// CHECK-NEXT: "prim.reshape"(%0) {shape = [3]}
func.func @a_row_of_a_split_tensor(%x: tensor<4x3xf32>) -> tensor<3xf32> {
  %0 = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
  %1 = "prim.list_get"(%0) {index = 2, shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: func.func @a_dense_layer_keeps_its_axes
// CHECK-NEXT: %0 = "prim.dot"(%arg0, %arg1)
// CHECK-NEXT: return %0
func.func @a_dense_layer_keeps_its_axes(%x: tensor<2x5x3xf32>, %w: tensor<3x4xf32>) -> tensor<2x5x4xf32> {
  %0 = "prim.reshape"(%x) {shape = [10, 3]} : (tensor<2x5x3xf32>) -> tensor<10x3xf32>
  %1 = "prim.dot"(%0, %w) : (tensor<10x3xf32>, tensor<3x4xf32>) -> tensor<10x4xf32>
  %2 = "prim.reshape"(%1) {shape = [2, 5, 4]} : (tensor<10x4xf32>) -> tensor<2x5x4xf32>
  return %2 : tensor<2x5x4xf32>
}

// CHECK-LABEL: func.func @an_empty_product_may_change_its_rows
// CHECK: "prim.dot"
// CHECK-NEXT: "prim.reshape"
func.func @an_empty_product_may_change_its_rows(%x: tensor<6xf32>, %w: tensor<3x0xf32>) -> tensor<7x0xf32> {
  %0 = "prim.reshape"(%x) {shape = [2, 3]} : (tensor<6xf32>) -> tensor<2x3xf32>
  %1 = "prim.dot"(%0, %w) : (tensor<2x3xf32>, tensor<3x0xf32>) -> tensor<2x0xf32>
  %2 = "prim.reshape"(%1) {shape = [7, 0]} : (tensor<2x0xf32>) -> tensor<7x0xf32>
  return %2 : tensor<7x0xf32>
}

// CHECK-LABEL: func.func @zero_padding_joins_the_convolution
// CHECK-NEXT: "prim.conv"(%arg0, %arg1) {{.*}} low = [3]
func.func @zero_padding_joins_the_convolution(%x: tensor<1x4x1xf32>, %w: tensor<3x1x1xf32>) -> tensor<1x6x1xf32> {
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.pad"(%x, %zero) {low = [0, 2, 0], step = [1, 1, 1], shape = [1, 7, 1]} : (tensor<1x4x1xf32>, tensor<f32>) -> tensor<1x7x1xf32>
  %1 = "prim.conv"(%0, %w) {strides = [1], dilations = [1], low = [1], size = [6], groups = 1} : (tensor<1x7x1xf32>, tensor<3x1x1xf32>) -> tensor<1x6x1xf32>
  return %1 : tensor<1x6x1xf32>
}

// CHECK-LABEL: func.func @a_pad_that_crops_stays
// CHECK: "prim.pad"
func.func @a_pad_that_crops_stays(%x: tensor<1x4x1xf32>, %w: tensor<3x1x1xf32>) -> tensor<1x4x1xf32> {
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.pad"(%x, %zero) {low = [0, 1, 0], step = [1, 1, 1], shape = [1, 4, 1]} : (tensor<1x4x1xf32>, tensor<f32>) -> tensor<1x4x1xf32>
  %1 = "prim.conv"(%0, %w) {strides = [1], dilations = [1], low = [1], size = [4], groups = 1} : (tensor<1x4x1xf32>, tensor<3x1x1xf32>) -> tensor<1x4x1xf32>
  return %1 : tensor<1x4x1xf32>
}
