// RUN: graphkiln opt %s -p apply-transforms,canonicalize,dce | filecheck %s

// CHECK-LABEL: func.func @a_sum_broadcasts(
// CHECK-NEXT: %[[COLUMN:.*]] = "prim.reshape"(%arg1) {shape = [2, 1]}
// CHECK-NEXT: %[[DX:.*]] = "prim.broadcast"(%[[COLUMN]]) {shape = [2, 3]}
// CHECK-NEXT: return %[[DX]] :
func.func @a_sum_broadcasts(%x: tensor<2x3xf32>, %dy: tensor<2xf32>) -> tensor<2x3xf32> {
  %y = "prim.reduce"(%x) {axes = [1], combine = "add"} : (tensor<2x3xf32>) -> tensor<2xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<2xf32>, tensor<2xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %dx : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @ties_share_the_gradient_of_a_maximum(
// CHECK-NEXT: %[[MAX:.*]] = "prim.reduce"(%arg0) {axes = [0], combine = "max"}
// CHECK-NEXT: %[[DY:.*]] = "prim.reshape"(%arg1)
// CHECK-NEXT: %[[MAX_1:.*]] = "prim.reshape"(%[[MAX]])
// CHECK-NEXT: %[[MAX_3:.*]] = "prim.broadcast"(%[[MAX_1]])
// CHECK-NEXT: %[[IS_MAX:.*]] = "prim.eq"(%arg0, %[[MAX_3]])
// CHECK-NEXT: %[[HITS:.*]] = "prim.cast"(%[[IS_MAX]]) {dtype = f32}
// CHECK-NEXT: %[[COUNT:.*]] = "prim.reduce"(%[[HITS]]) {axes = [0], combine = "add"}
// CHECK-NEXT: %[[COUNT_1:.*]] = "prim.reshape"(%[[COUNT]])
// CHECK-NEXT: %[[COUNT_3:.*]] = "prim.broadcast"(%[[COUNT_1]])
// CHECK-NEXT: %[[SHARES:.*]] = "prim.div"(%[[HITS]], %[[COUNT_3]])
// CHECK-NEXT: %[[DY_3:.*]] = "prim.broadcast"(%[[DY]])
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%[[SHARES]], %[[DY_3]])
// CHECK-NEXT: return %[[DX]] :
func.func @ties_share_the_gradient_of_a_maximum(%x: tensor<3xf32>, %dy: tensor<f32>) -> tensor<3xf32> {
  %y = "prim.reduce"(%x) {axes = [0], combine = "max"} : (tensor<3xf32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %dx : tensor<3xf32>
}

// Dividing the product by each element would give NaN at a zero.
// CHECK-LABEL: func.func @a_product_multiplies_what_comes_before_and_after(
// CHECK-NEXT: %[[DY:.*]] = "prim.reshape"(%arg1)
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"() {value = dense<1.000000e+00>
// CHECK-NEXT: %[[SHIFTED:.*]] = "prim.pad"(%arg0, %[[ONE]]) {low = [1], shape = [3], step = [1]}
// CHECK-NEXT: %[[BEFORE:.*]] = "prim.scan"(%[[SHIFTED]]) {axis = 0 : i64, combine = "mul"}
// CHECK-NEXT: %[[REVERSED:.*]] = "prim.slice"(%arg0) {shape = [3], start = [2], step = [-1]}
// CHECK-NEXT: %[[SHIFTED_BACK:.*]] = "prim.pad"(%[[REVERSED]], %[[ONE]]) {low = [1], shape = [3], step = [1]}
// CHECK-NEXT: %[[FROM_THE_END:.*]] = "prim.scan"(%[[SHIFTED_BACK]]) {axis = 0 : i64, combine = "mul"}
// CHECK-NEXT: %[[AFTER:.*]] = "prim.slice"(%[[FROM_THE_END]]) {shape = [3], start = [2], step = [-1]}
// CHECK-NEXT: %[[OTHERS:.*]] = "prim.mul"(%[[BEFORE]], %[[AFTER]])
// CHECK-NEXT: %[[DY_3:.*]] = "prim.broadcast"(%[[DY]])
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%[[DY_3]], %[[OTHERS]])
// CHECK-NEXT: return %[[DX]] :
func.func @a_product_multiplies_what_comes_before_and_after(%x: tensor<3xf32>, %dy: tensor<f32>) -> tensor<3xf32> {
  %y = "prim.reduce"(%x) {axes = [0], combine = "mul"} : (tensor<3xf32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %dx : tensor<3xf32>
}

// CHECK-LABEL: func.func @a_running_sum_runs_backwards(
// CHECK-NEXT: %[[REVERSED:.*]] = "prim.slice"(%arg1) {shape = [4], start = [3], step = [-1]}
// CHECK-NEXT: %[[SUMS:.*]] = "prim.scan"(%[[REVERSED]]) {axis = 0 : i64, combine = "add"}
// CHECK-NEXT: %[[DX:.*]] = "prim.slice"(%[[SUMS]]) {shape = [4], start = [3], step = [-1]}
// CHECK-NEXT: return %[[DX]] :
func.func @a_running_sum_runs_backwards(%x: tensor<4xf32>, %dy: tensor<4xf32>) -> tensor<4xf32> {
  %y = "prim.scan"(%x) {axis = 0, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %dx : tensor<4xf32>
}

// CHECK-LABEL: func.func @a_matmul_multiplies_by_the_other_side_transposed(
// CHECK-NEXT: %[[XT:.*]] = "prim.transpose"(%arg0) {perm = [1, 0]}
// CHECK-NEXT: %[[DW:.*]] = "prim.dot"(%[[XT]], %arg2)
// CHECK-NEXT: %[[WT:.*]] = "prim.transpose"(%arg1) {perm = [1, 0]}
// CHECK-NEXT: %[[DX:.*]] = "prim.dot"(%arg2, %[[WT]])
// CHECK-NEXT: return %[[DX]], %[[DW]] :
func.func @a_matmul_multiplies_by_the_other_side_transposed(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>, %dy: tensor<2x4xf32>) -> (tensor<2x3xf32>, tensor<3x4xf32>) {
  %y = "prim.dot"(%x, %w) : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %dx, %dw = "gk.gradients"(%y, %dy, %x, %w, %x) {variables = ["", ""], ys = 1} : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x3xf32>, tensor<3x4xf32>, tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<3x4xf32>)
  return %dx, %dw : tensor<2x3xf32>, tensor<3x4xf32>
}

// CHECK-LABEL: func.func @shared_weights_sum_over_the_batch(
// CHECK-NEXT: %[[X:.*]] = "prim.reshape"(%arg0) {shape = [10, 3]}
// CHECK-NEXT: %[[DY:.*]] = "prim.reshape"(%arg2) {shape = [10, 4]}
// CHECK-NEXT: %[[XT:.*]] = "prim.transpose"(%[[X]]) {perm = [1, 0]}
// CHECK-NEXT: %[[DW:.*]] = "prim.dot"(%[[XT]], %[[DY]]) {{.*}} -> tensor<3x4xf32>
// CHECK-NEXT: return %[[DW]] :
func.func @shared_weights_sum_over_the_batch(%x: tensor<5x2x3xf32>, %w: tensor<3x4xf32>, %dy: tensor<5x2x4xf32>) -> tensor<3x4xf32> {
  %y = "prim.dot"(%x, %w) : (tensor<5x2x3xf32>, tensor<3x4xf32>) -> tensor<5x2x4xf32>
  %dw = "gk.gradients"(%y, %dy, %w, %w) {variables = [""], ys = 1} : (tensor<5x2x4xf32>, tensor<5x2x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %dw : tensor<3x4xf32>
}

// CHECK-LABEL: func.func @batched_weights_do_not(
// CHECK-NEXT: %[[XT:.*]] = "prim.transpose"(%arg0) {perm = [0, 2, 1]}
// CHECK-NEXT: %[[DW:.*]] = "prim.dot"(%[[XT]], %arg2) {{.*}} -> tensor<5x3x4xf32>
// CHECK-NEXT: return %[[DW]] :
func.func @batched_weights_do_not(%x: tensor<5x2x3xf32>, %w: tensor<5x3x4xf32>, %dy: tensor<5x2x4xf32>) -> tensor<5x3x4xf32> {
  %y = "prim.dot"(%x, %w) : (tensor<5x2x3xf32>, tensor<5x3x4xf32>) -> tensor<5x2x4xf32>
  %dw = "gk.gradients"(%y, %dy, %w, %w) {variables = [""], ys = 1} : (tensor<5x2x4xf32>, tensor<5x2x4xf32>, tensor<5x3x4xf32>, tensor<5x3x4xf32>) -> tensor<5x3x4xf32>
  return %dw : tensor<5x3x4xf32>
}

// The filter is reversed, its channels change places, and the padding is the window less one.
// CHECK-LABEL: func.func @the_input_of_a_convolution(
// CHECK-NEXT: %[[REVERSED:.*]] = "prim.slice"(%arg1) {shape = [3, 2, 5], start = [2, 0, 0], step = [-1, 1, 1]}
// CHECK-NEXT: %[[GROUPED:.*]] = "prim.reshape"(%[[REVERSED]]) {shape = [3, 2, 1, 5]}
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%[[GROUPED]]) {perm = [0, 3, 2, 1]}
// CHECK-NEXT: %[[SWAPPED:.*]] = "prim.reshape"(%[[MOVED]]) {shape = [3, 5, 2]}
// CHECK-NEXT: %[[DX:.*]] = "prim.conv"(%arg2, %[[SWAPPED]]) {dilations = [1], groups = 1 : i64, low = [2], size = [6], strides = [1]}
// CHECK-NEXT: return %[[DX]] :
func.func @the_input_of_a_convolution(%x: tensor<1x6x2xf32>, %w: tensor<3x2x5xf32>, %dy: tensor<1x4x5xf32>) -> tensor<1x6x2xf32> {
  %y = "prim.conv"(%x, %w) {strides = [1], dilations = [1], low = [0], size = [4], groups = 1} : (tensor<1x6x2xf32>, tensor<3x2x5xf32>) -> tensor<1x4x5xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<1x4x5xf32>, tensor<1x4x5xf32>, tensor<1x6x2xf32>, tensor<1x6x2xf32>) -> tensor<1x6x2xf32>
  return %dx : tensor<1x6x2xf32>
}

// Each of the 4 positions reads 3 taps of 2 channels, which lie side by side.
// CHECK-LABEL: func.func @the_filter_of_a_convolution(
// CHECK-NEXT: %[[FLAT:.*]] = "prim.reshape"(%arg0) {shape = [1, 12]}
// CHECK-NEXT: %[[WINDOWS:.*]] = "prim.windows"(%[[FLAT]]) {counts = [1, 4], dilations = [1, 1], strides = [1, 2], window = [1, 6]}
// CHECK-NEXT: %[[PATCHES:.*]] = "prim.reshape"(%[[WINDOWS]]) {shape = [1, 4, 6]}
// CHECK-NEXT: %[[BY_TAP:.*]] = "prim.transpose"(%[[PATCHES]]) {perm = [0, 2, 1]}
// CHECK-NEXT: %[[DY:.*]] = "prim.reshape"(%arg2) {shape = [4, 5]}
// CHECK-NEXT: %[[SUMS:.*]] = "prim.dot"(%[[BY_TAP]], %[[DY]])
// CHECK-NEXT: %[[DW:.*]] = "prim.reshape"(%[[SUMS]]) {shape = [3, 2, 5]}
// CHECK-NEXT: return %[[DW]] :
func.func @the_filter_of_a_convolution(%x: tensor<1x6x2xf32>, %w: tensor<3x2x5xf32>, %dy: tensor<1x4x5xf32>) -> tensor<3x2x5xf32> {
  %y = "prim.conv"(%x, %w) {strides = [1], dilations = [1], low = [0], size = [4], groups = 1} : (tensor<1x6x2xf32>, tensor<3x2x5xf32>) -> tensor<1x4x5xf32>
  %dw = "gk.gradients"(%y, %dy, %w, %w) {variables = [""], ys = 1} : (tensor<1x4x5xf32>, tensor<1x4x5xf32>, tensor<3x2x5xf32>, tensor<3x2x5xf32>) -> tensor<3x2x5xf32>
  return %dw : tensor<3x2x5xf32>
}
