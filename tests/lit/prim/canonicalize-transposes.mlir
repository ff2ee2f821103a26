// RUN: graphkiln opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: func.func @inverse_transposes_cancel(
// CHECK-NEXT: return %arg0 :
func.func @inverse_transposes_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %a = "prim.transpose"(%x) {perm = [1, 2, 0]} : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %b = "prim.transpose"(%a) {perm = [2, 0, 1]} : (tensor<3x4x2xf32>) -> tensor<2x3x4xf32>
  return %b : tensor<2x3x4xf32>
}

// CHECK-LABEL: func.func @transposes_compose_in_order(
// CHECK-NEXT: %[[BOTH:.*]] = "prim.transpose"(%arg0) {perm = [1, 2, 0]}
// CHECK-NEXT: return %[[BOTH]] :
func.func @transposes_compose_in_order(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %a = "prim.transpose"(%x) {perm = [1, 0, 2]} : (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
  %b = "prim.transpose"(%a) {perm = [0, 2, 1]} : (tensor<3x2x4xf32>) -> tensor<3x4x2xf32>
  return %b : tensor<3x4x2xf32>
}

// CHECK-LABEL: func.func @a_reshape_between_transposes(
// CHECK-NEXT: %[[A:.*]] = "prim.transpose"(%arg0)
// CHECK-NEXT: %[[B:.*]] = "prim.reshape"(%[[A]])
// CHECK-NEXT: %[[C:.*]] = "prim.transpose"(%[[B]])
// CHECK-NEXT: return %[[C]] :
func.func @a_reshape_between_transposes(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %a = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %b = "prim.reshape"(%a) {shape = [2, 3]} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %c = "prim.transpose"(%b) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %c : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @moving_only_unit_axes_is_a_reshape(
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%arg0) {shape = [1, 2, 3]}
// CHECK-NEXT: return %[[Y]] :
func.func @moving_only_unit_axes_is_a_reshape(%x: tensor<2x1x3xf32>) -> tensor<1x2x3xf32> {
  %y = "prim.transpose"(%x) {perm = [1, 0, 2]} : (tensor<2x1x3xf32>) -> tensor<1x2x3xf32>
  return %y : tensor<1x2x3xf32>
}

// CHECK-LABEL: func.func @two_long_axes_change_places(
// CHECK-NEXT: %[[Y:.*]] = "prim.transpose"(%arg0)
// CHECK-NEXT: return %[[Y]] :
func.func @two_long_axes_change_places(%x: tensor<2x1x3xf32>) -> tensor<3x1x2xf32> {
  %y = "prim.transpose"(%x) {perm = [2, 1, 0]} : (tensor<2x1x3xf32>) -> tensor<3x1x2xf32>
  return %y : tensor<3x1x2xf32>
}

// CHECK-LABEL: func.func @sinks_below_an_elementwise_op(
// CHECK-NEXT: %[[SUB:.*]] = "prim.sub"(%arg0, %arg1)
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%[[SUB]]) {perm = [1, 0]}
// CHECK-NEXT: return %[[MOVED]] :
func.func @sinks_below_an_elementwise_op(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %a = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %b = "prim.transpose"(%y) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %c = "prim.sub"(%a, %b) : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %c : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @sinks_below_a_concat(
// CHECK-NEXT: %[[JOINED:.*]] = "prim.concat"(%arg0, %arg1) {axis = 2 : i64}
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%[[JOINED]]) {perm = [2, 0, 1]}
// CHECK-NEXT: return %[[MOVED]] :
func.func @sinks_below_a_concat(%x: tensor<2x3x4xf32>, %y: tensor<2x3x4xf32>) -> tensor<8x2x3xf32> {
  %a = "prim.transpose"(%x) {perm = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %b = "prim.transpose"(%y) {perm = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %c = "prim.concat"(%a, %b) {axis = 0} : (tensor<4x2x3xf32>, tensor<4x2x3xf32>) -> tensor<8x2x3xf32>
  return %c : tensor<8x2x3xf32>
}

// CHECK-LABEL: func.func @sinks_below_a_slice(
// CHECK-NEXT: %[[PART:.*]] = "prim.slice"(%arg0) {shape = [2, 3, 4], start = [2, 0, 1], step = [1, 2, 1]}
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%[[PART]]) {perm = [2, 0, 1]}
// CHECK-NEXT: return %[[MOVED]] :
func.func @sinks_below_a_slice(%x: tensor<4x5x6xf32>) -> tensor<4x2x3xf32> {
  %a = "prim.transpose"(%x) {perm = [2, 0, 1]} : (tensor<4x5x6xf32>) -> tensor<6x4x5xf32>
  %b = "prim.slice"(%a) {start = [1, 2, 0], step = [1, 1, 2], shape = [4, 2, 3]} : (tensor<6x4x5xf32>) -> tensor<4x2x3xf32>
  return %b : tensor<4x2x3xf32>
}

// CHECK-LABEL: func.func @sinks_below_a_pad(
// CHECK-NEXT: %[[PADDED:.*]] = "prim.pad"(%arg0, %arg1) {low = [0, 2, 1], shape = [2, 7, 5], step = [1, 1, 1]}
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%[[PADDED]]) {perm = [2, 0, 1]}
// CHECK-NEXT: return %[[MOVED]] :
func.func @sinks_below_a_pad(%x: tensor<2x3x4xf32>, %fill: tensor<f32>) -> tensor<5x2x7xf32> {
  %a = "prim.transpose"(%x) {perm = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %b = "prim.pad"(%a, %fill) {low = [1, 0, 2], step = [1, 1, 1], shape = [5, 2, 7]} : (tensor<4x2x3xf32>, tensor<f32>) -> tensor<5x2x7xf32>
  return %b : tensor<5x2x7xf32>
}

// CHECK-LABEL: func.func @sinks_below_a_reduction(
// CHECK-NEXT: %[[MAX:.*]] = "prim.reduce"(%arg0) {axes = [0], combine = "max"}
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%[[MAX]]) {perm = [1, 0]}
// CHECK-NEXT: return %[[MOVED]] :
func.func @sinks_below_a_reduction(%x: tensor<2x3x4xf32>) -> tensor<4x3xf32> {
  %a = "prim.transpose"(%x) {perm = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %b = "prim.reduce"(%a) {axes = [1], combine = "max"} : (tensor<4x2x3xf32>) -> tensor<4x3xf32>
  return %b : tensor<4x3xf32>
}

// CHECK-LABEL: func.func @a_reduction_removes_the_axis_that_moved(
// CHECK-NEXT: %[[SUM:.*]] = "prim.reduce"(%arg0) {axes = [2], combine = "add"}
// CHECK-NEXT: return %[[SUM]] :
func.func @a_reduction_removes_the_axis_that_moved(%x: tensor<2x3x4xf32>) -> tensor<2x3xf32> {
  %a = "prim.transpose"(%x) {perm = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %b = "prim.reduce"(%a) {axes = [0], combine = "add"} : (tensor<4x2x3xf32>) -> tensor<2x3xf32>
  return %b : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @does_not_rise_above_a_slice_or_a_reduction(
// CHECK-NEXT: %[[PART:.*]] = "prim.slice"(%arg0)
// CHECK-NEXT: %[[A:.*]] = "prim.transpose"(%[[PART]])
// CHECK-NEXT: %[[SUM:.*]] = "prim.reduce"(%arg0)
// CHECK-NEXT: %[[B:.*]] = "prim.transpose"(%[[SUM]])
// CHECK-NEXT: return %[[A]], %[[B]] :
func.func @does_not_rise_above_a_slice_or_a_reduction(%x: tensor<2x3x4xf32>) -> (tensor<2x2x2xf32>, tensor<4x3xf32>) {
  %part = "prim.slice"(%x) {start = [0, 0, 0], step = [1, 1, 1], shape = [2, 2, 2]} : (tensor<2x3x4xf32>) -> tensor<2x2x2xf32>
  %a = "prim.transpose"(%part) {perm = [2, 0, 1]} : (tensor<2x2x2xf32>) -> tensor<2x2x2xf32>
  %sum = "prim.reduce"(%x) {axes = [0], combine = "add"} : (tensor<2x3x4xf32>) -> tensor<3x4xf32>
  %b = "prim.transpose"(%sum) {perm = [1, 0]} : (tensor<3x4xf32>) -> tensor<4x3xf32>
  return %a, %b : tensor<2x2x2xf32>, tensor<4x3xf32>
}
