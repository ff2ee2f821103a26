// RUN: graphkiln opt %s --split-input-file -p 'pack-weights{vector-bytes=16 panel-vectors=2}' --verify-each | filecheck %s

// CHECK-LABEL: func.func @constant_weights_are_packed_at_once
// CHECK-NEXT: "prim.constant"{{.*}} -> tensor<1x2x4xf32>
// CHECK-NEXT: "loop.matmul"{{.*}}columns = 3
func.func @constant_weights_are_packed_at_once(%arg0: tensor<?x2xf32, #gk.dims<[s0, 2]>>) -> tensor<?x3xf32, #gk.dims<[s0, 3]>> {
  %0 = "prim.constant"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00], [3.000000e+00, 4.000000e+00, 5.000000e+00]]> : tensor<2x3xf32>} : () -> tensor<2x3xf32>
  %1 = "prim.dot"(%arg0, %0) : (tensor<?x2xf32, #gk.dims<[s0, 2]>>, tensor<2x3xf32>) -> tensor<?x3xf32, #gk.dims<[s0, 3]>>
  return %1 : tensor<?x3xf32, #gk.dims<[s0, 3]>>
}

// -----

// CHECK-LABEL: func.func @other_weights_are_packed_when_the_model_runs
// CHECK: "prim.transpose"{{.*}} -> tensor<2x5x8xf32>
// CHECK-NEXT: "loop.matmul"
func.func @other_weights_are_packed_when_the_model_runs(%arg0: tensor<3x5xf32>, %arg1: tensor<5x16xf32>) -> tensor<3x16xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<3x5xf32>, tensor<5x16xf32>) -> tensor<3x16xf32>
  return %0 : tensor<3x16xf32>
}

// -----

// CHECK-LABEL: func.func @integers_are_not_packed
// CHECK-NOT: "loop.
// CHECK: "prim.reduce"
func.func @integers_are_not_packed(%arg0: tensor<3x5xi32>, %arg1: tensor<5x16xi32>) -> tensor<3x16xi32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<3x5xi32>, tensor<5x16xi32>) -> tensor<3x16xi32>
  return %0 : tensor<3x16xi32>
}

// -----

// CHECK-LABEL: func.func @a_window_of_one_is_a_matmul
// CHECK: "loop.matmul"
func.func @a_window_of_one_is_a_matmul(%arg0: tensor<1x4x4x8xf32>, %arg1: tensor<1x1x8x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [0, 0], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x8xf32>, tensor<1x1x8x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @few_channels_are_padded_first
// CHECK: "prim.pad"{{.*}} -> tensor<1x6x18xf32>
// CHECK: "loop.conv"{{.*}}low = [0, 0]
func.func @few_channels_are_padded_first(%arg0: tensor<1x4x4x3xf32>, %arg1: tensor<3x3x3x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x3xf32>, tensor<3x3x3x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @many_channels_are_not
// CHECK-NOT: "prim.pad"
// CHECK: "loop.conv"{{.*}}low = [1, 1]
func.func @many_channels_are_not(%arg0: tensor<1x4x4x16xf32>, %arg1: tensor<2x2x16x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x16xf32>, tensor<2x2x16x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_small_3x3_filter_is_one_winograd_kernel
// CHECK: "loop.winograd_conv"
func.func @a_small_3x3_filter_is_one_winograd_kernel(%arg0: tensor<64x4x4x32xf32>, %arg1: tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  return %0 : tensor<64x4x4x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_large_one_is_a_matmul_between_transforms
// CHECK: "loop.winograd_input"
// CHECK: "loop.matmul"
// CHECK: "loop.winograd_output"
func.func @a_large_one_is_a_matmul_between_transforms(%arg0: tensor<64x4x4x256xf32>, %arg1: tensor<3x3x256x256xf32>) -> tensor<64x4x4x256xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x256xf32>, tensor<3x3x256x256xf32>) -> tensor<64x4x4x256xf32>
  return %0 : tensor<64x4x4x256xf32>
}

// -----

// CHECK-LABEL: func.func @one_channel_a_group_is_depthwise
// CHECK: "loop.depthwise"
func.func @one_channel_a_group_is_depthwise(%arg0: tensor<1x4x4x8xf32>, %arg1: tensor<3x3x1x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 8 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x8xf32>, tensor<3x3x1x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @no_winograd_before_a_root
// CHECK: "loop.conv"
func.func @no_winograd_before_a_root(%arg0: tensor<64x4x4x32xf32>, %arg1: tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  %1 = "prim.sqrt"(%0) : (tensor<64x4x4x32xf32>) -> tensor<64x4x4x32xf32>
  return %1 : tensor<64x4x4x32xf32>
}
