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

// CHECK-LABEL: func.func @every_pixel_is_needed_by_another_reader(
// CHECK-NEXT: %[[V0:.*]] = "prim.conv"(%arg0, %arg1)
// CHECK-NEXT: %[[V1:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V2:.*]] = "prim.broadcast"(%[[V1]])
// CHECK-NEXT: %[[V3:.*]] = "prim.max"(%[[V0]], %[[V2]])
// CHECK-NEXT: %[[V4:.*]] = "prim.conv"(%[[V3]], %arg2)
// CHECK-NEXT: %[[V5:.*]] = "prim.add"(%[[V4]], %arg0)
// CHECK-NEXT: %[[V6:.*]] = "prim.max"(%[[V5]], %[[V2]])
// CHECK-NEXT: %[[V7:.*]] = "prim.conv"(%[[V6]], %arg2)
// CHECK-NEXT: return %[[V7]], %[[V6]] :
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

// -----

// CHECK-LABEL: func.func @the_strides_multiply(
// CHECK-NEXT: %[[A:.*]] = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 1 : i64, low = [1], size = [3], strides = [6]}
// CHECK-NEXT: %[[B:.*]] = "prim.tanh"(%[[A]])
// CHECK-NEXT: %[[C:.*]] = "prim.conv"(%[[B]], %arg2) {dilations = [1], groups = 1 : i64, low = [0], size = [3], strides = [1]}
// CHECK-NEXT: return %[[C]] :
func.func @the_strides_multiply(%x: tensor<1x17x2xf32>, %wide: tensor<3x2x2xf32>, %narrow: tensor<1x2x2xf32>) -> tensor<1x3x2xf32> {
  %a = "prim.conv"(%x, %wide) {dilations = [1], groups = 1, low = [1], size = [9], strides = [2]} : (tensor<1x17x2xf32>, tensor<3x2x2xf32>) -> tensor<1x9x2xf32>
  %b = "prim.tanh"(%a) : (tensor<1x9x2xf32>) -> tensor<1x9x2xf32>
  %c = "prim.conv"(%b, %narrow) {dilations = [1], groups = 1, low = [0], size = [3], strides = [3]} : (tensor<1x9x2xf32>, tensor<1x2x2xf32>) -> tensor<1x3x2xf32>
  return %c : tensor<1x3x2xf32>
}

// -----

// CHECK-LABEL: func.func @a_wide_window_skips_no_pixel(
// CHECK-NEXT: %[[A:.*]] = "prim.conv"(%arg0, %arg1) {{.*}}size = [5]{{.*}}strides = [1]
// CHECK-NEXT: %[[B:.*]] = "prim.conv"(%[[A]], %arg1) {{.*}}size = [2]{{.*}}strides = [2]
// CHECK-NEXT: return %[[B]] :
func.func @a_wide_window_skips_no_pixel(%x: tensor<1x5x2xf32>, %w: tensor<3x2x2xf32>) -> tensor<1x2x2xf32> {
  %a = "prim.conv"(%x, %w) {dilations = [1], groups = 1, low = [1], size = [5], strides = [1]} : (tensor<1x5x2xf32>, tensor<3x2x2xf32>) -> tensor<1x5x2xf32>
  %b = "prim.conv"(%a, %w) {dilations = [1], groups = 1, low = [0], size = [2], strides = [2]} : (tensor<1x5x2xf32>, tensor<3x2x2xf32>) -> tensor<1x2x2xf32>
  return %b : tensor<1x2x2xf32>
}

// -----

// CHECK-LABEL: func.func @padding_shifts_the_pixels_that_are_read(
// CHECK-NEXT: %[[A:.*]] = "prim.conv"(%arg0, %arg1) {{.*}}size = [5]{{.*}}strides = [1]
// CHECK-NEXT: %[[B:.*]] = "prim.conv"(%[[A]], %arg1) {{.*}}low = [1]{{.*}}size = [3]{{.*}}strides = [2]
// CHECK-NEXT: return %[[B]] :
func.func @padding_shifts_the_pixels_that_are_read(%x: tensor<1x5x2xf32>, %w: tensor<1x2x2xf32>) -> tensor<1x3x2xf32> {
  %a = "prim.conv"(%x, %w) {dilations = [1], groups = 1, low = [0], size = [5], strides = [1]} : (tensor<1x5x2xf32>, tensor<1x2x2xf32>) -> tensor<1x5x2xf32>
  %b = "prim.conv"(%a, %w) {dilations = [1], groups = 1, low = [1], size = [3], strides = [2]} : (tensor<1x5x2xf32>, tensor<1x2x2xf32>) -> tensor<1x3x2xf32>
  return %b : tensor<1x3x2xf32>
}
