// RUN: graphkiln opt %s --split-input-file -p hoist-strides --verify-each | filecheck %s

// CHECK-LABEL: func.func @the_stride_moves_up_to_the_wide_window
// CHECK: "prim.conv"(%arg0, %arg1){{.*}}size = [3, 3], strides = [2, 2]
// CHECK: "prim.conv"{{.*}}size = [3, 3], strides = [1, 1]
// CHECK: "prim.slice"(%arg0){{.*}}step = [1, 2, 2, 1]
// CHECK: "prim.conv"{{.*}}size = [3, 3], strides = [1, 1]
// CHECK-NEXT: return
func.func @the_stride_moves_up_to_the_wide_window(%arg0: tensor<1x5x5x2xf32>, %arg1: tensor<3x3x2x2xf32>, %arg2: tensor<1x1x2x2xf32>) -> tensor<1x3x3x2xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [5, 5], strides = [1, 1]} : (tensor<1x5x5x2xf32>, tensor<3x3x2x2xf32>) -> tensor<1x5x5x2xf32>
  %1 = "prim.constant"() {value = dense<0.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %2 = "prim.broadcast"(%1) {shape = [1, 5, 5, 2]} : (tensor<f32>) -> tensor<1x5x5x2xf32>
  %3 = "prim.max"(%0, %2) : (tensor<1x5x5x2xf32>, tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xf32>
  %4 = "prim.conv"(%3, %arg2) {dilations = [1, 1], groups = 1 : i64, low = [0, 0], size = [5, 5], strides = [1, 1]} : (tensor<1x5x5x2xf32>, tensor<1x1x2x2xf32>) -> tensor<1x5x5x2xf32>
  %5 = "prim.add"(%4, %arg0) : (tensor<1x5x5x2xf32>, tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xf32>
  %6 = "prim.max"(%5, %2) : (tensor<1x5x5x2xf32>, tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xf32>
  %7 = "prim.conv"(%6, %arg2) {dilations = [1, 1], groups = 1 : i64, low = [0, 0], size = [3, 3], strides = [2, 2]} : (tensor<1x5x5x2xf32>, tensor<1x1x2x2xf32>) -> tensor<1x3x3x2xf32>
  return %7 : tensor<1x3x3x2xf32>
}

// -----

// CHECK-LABEL: func.func @every_pixel_is_needed_by_another_reader
// CHECK-NOT: "prim.slice"
// CHECK: "prim.conv"{{.*}}size = [3, 3], strides = [2, 2]
// CHECK-NEXT: return
func.func @every_pixel_is_needed_by_another_reader(%arg0: tensor<1x5x5x2xf32>, %arg1: tensor<3x3x2x2xf32>, %arg2: tensor<1x1x2x2xf32>) -> (tensor<1x3x3x2xf32>, tensor<1x5x5x2xf32>) {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [5, 5], strides = [1, 1]} : (tensor<1x5x5x2xf32>, tensor<3x3x2x2xf32>) -> tensor<1x5x5x2xf32>
  %1 = "prim.constant"() {value = dense<0.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %2 = "prim.broadcast"(%1) {shape = [1, 5, 5, 2]} : (tensor<f32>) -> tensor<1x5x5x2xf32>
  %3 = "prim.max"(%0, %2) : (tensor<1x5x5x2xf32>, tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xf32>
  %4 = "prim.conv"(%3, %arg2) {dilations = [1, 1], groups = 1 : i64, low = [0, 0], size = [5, 5], strides = [1, 1]} : (tensor<1x5x5x2xf32>, tensor<1x1x2x2xf32>) -> tensor<1x5x5x2xf32>
  %5 = "prim.add"(%4, %arg0) : (tensor<1x5x5x2xf32>, tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xf32>
  %6 = "prim.max"(%5, %2) : (tensor<1x5x5x2xf32>, tensor<1x5x5x2xf32>) -> tensor<1x5x5x2xf32>
  %7 = "prim.conv"(%6, %arg2) {dilations = [1, 1], groups = 1 : i64, low = [0, 0], size = [3, 3], strides = [2, 2]} : (tensor<1x5x5x2xf32>, tensor<1x1x2x2xf32>) -> tensor<1x3x3x2xf32>
  return %7, %6 : tensor<1x3x3x2xf32>, tensor<1x5x5x2xf32>
}
