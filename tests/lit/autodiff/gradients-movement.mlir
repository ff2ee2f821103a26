// RUN: graphkiln opt %s -p apply-transforms,canonicalize,dce | filecheck %s

// CHECK-LABEL: func.func @reshape_goes_back(
// CHECK-NEXT: %[[DX:.*]] = "prim.reshape"(%arg1) {shape = [2, 3]}
// CHECK-NEXT: return %[[DX]] :
func.func @reshape_goes_back(%x: tensor<2x3xf32>, %dy: tensor<6xf32>) -> tensor<2x3xf32> {
  %y = "prim.reshape"(%x) {shape = [6]} : (tensor<2x3xf32>) -> tensor<6xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<6xf32>, tensor<6xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %dx : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @transpose_takes_the_inverse_permutation(
// CHECK-NEXT: %[[DX:.*]] = "prim.transpose"(%arg1) {perm = [1, 2, 0]}
// CHECK-NEXT: return %[[DX]] :
func.func @transpose_takes_the_inverse_permutation(%x: tensor<2x3x4xf32>, %dy: tensor<4x2x3xf32>) -> tensor<2x3x4xf32> {
  %y = "prim.transpose"(%x) {perm = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<4x2x3xf32>, tensor<4x2x3xf32>, tensor<2x3x4xf32>, tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
  return %dx : tensor<2x3x4xf32>
}

// CHECK-LABEL: func.func @broadcast_sums_its_copies(
// CHECK-NEXT: %[[SUM:.*]] = "prim.reduce"(%arg1) {axes = [0, 2], combine = "add"}
// CHECK-NEXT: %[[DX:.*]] = "prim.reshape"(%[[SUM]]) {shape = [3, 1]}
// CHECK-NEXT: return %[[DX]] :
func.func @broadcast_sums_its_copies(%x: tensor<3x1xf32>, %dy: tensor<2x3x4xf32>) -> tensor<3x1xf32> {
  %y = "prim.broadcast"(%x) {shape = [2, 3, 4]} : (tensor<3x1xf32>) -> tensor<2x3x4xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<3x1xf32>, tensor<3x1xf32>) -> tensor<3x1xf32>
  return %dx : tensor<3x1xf32>
}

// CHECK-LABEL: func.func @a_strided_slice_pads_between_its_elements(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[DX:.*]] = "prim.pad"(%arg1, %[[ZERO]]) {low = [1], shape = [8], step = [2]}
// CHECK-NEXT: return %[[DX]] :
func.func @a_strided_slice_pads_between_its_elements(%x: tensor<8xf32>, %dy: tensor<3xf32>) -> tensor<8xf32> {
  %y = "prim.slice"(%x) {start = [1], step = [2], shape = [3]} : (tensor<8xf32>) -> tensor<3xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<3xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %dx : tensor<8xf32>
}

// It reads elements 6, 4 and 2.
// CHECK-LABEL: func.func @a_backward_slice_reverses_first(
// CHECK-NEXT: %[[REVERSED:.*]] = "prim.slice"(%arg1) {shape = [3], start = [2], step = [-1]}
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[DX:.*]] = "prim.pad"(%[[REVERSED]], %[[ZERO]]) {low = [2], shape = [8], step = [2]}
// CHECK-NEXT: return %[[DX]] :
func.func @a_backward_slice_reverses_first(%x: tensor<8xf32>, %dy: tensor<3xf32>) -> tensor<8xf32> {
  %y = "prim.slice"(%x) {start = [6], step = [-2], shape = [3]} : (tensor<8xf32>) -> tensor<3xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<3xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %dx : tensor<8xf32>
}

// CHECK-LABEL: func.func @pad_slices(
// CHECK-NEXT: %[[DX:.*]] = "prim.slice"(%arg2) {shape = [3], start = [1], step = [2]}
// CHECK-NEXT: return %[[DX]] :
func.func @pad_slices(%x: tensor<3xf32>, %fill: tensor<f32>, %dy: tensor<8xf32>) -> tensor<3xf32> {
  %y = "prim.pad"(%x, %fill) {low = [1], step = [2], shape = [8]} : (tensor<3xf32>, tensor<f32>) -> tensor<8xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<8xf32>, tensor<8xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %dx : tensor<3xf32>
}

// CHECK-LABEL: func.func @what_a_pad_crops_gets_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[DX:.*]] = "prim.pad"(%arg2, %[[ZERO]]) {low = [1], shape = [4], step = [1]}
// CHECK-NEXT: return %[[DX]] :
func.func @what_a_pad_crops_gets_zero(%x: tensor<4xf32>, %fill: tensor<f32>, %dy: tensor<3xf32>) -> tensor<4xf32> {
  %y = "prim.pad"(%x, %fill) {low = [-1], step = [1], shape = [3]} : (tensor<4xf32>, tensor<f32>) -> tensor<3xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<3xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %dx : tensor<4xf32>
}

// CHECK-LABEL: func.func @concat_gives_each_part_its_slice(
// CHECK-DAG: %[[DX:.*]] = "prim.slice"(%arg2) {shape = [2, 3], start = [0, 0], step = [1, 1]}
// CHECK-DAG: %[[DY:.*]] = "prim.slice"(%arg2) {shape = [2, 4], start = [0, 3], step = [1, 1]}
// CHECK-NEXT: return %[[DX]], %[[DY]] :
func.func @concat_gives_each_part_its_slice(%x: tensor<2x3xf32>, %y: tensor<2x4xf32>, %dz: tensor<2x7xf32>) -> (tensor<2x3xf32>, tensor<2x4xf32>) {
  %z = "prim.concat"(%x, %y) {axis = 1} : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<2x7xf32>
  %dx, %dy = "gk.gradients"(%z, %dz, %x, %y, %x) {variables = ["", ""], ys = 1} : (tensor<2x7xf32>, tensor<2x7xf32>, tensor<2x3xf32>, tensor<2x4xf32>, tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x4xf32>)
  return %dx, %dy : tensor<2x3xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: func.func @gather_adds_into_zeros_at_the_clamped_indices(
// CHECK-NEXT: %[[ROWS:.*]] = "prim.constant"() {value = dense<[1, 1, 4]>
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[ZEROS:.*]] = "prim.broadcast"(%[[ZERO]]) {shape = [5, 2]}
// CHECK-NEXT: %[[DX:.*]] = "prim.scatter"(%[[ZEROS]], %[[ROWS]], %arg1) {combine = "add"}
// CHECK-NEXT: return %[[DX]] :
func.func @gather_adds_into_zeros_at_the_clamped_indices(%x: tensor<5x2xf32>, %dy: tensor<3x2xf32>) -> tensor<5x2xf32> {
  %indices = "prim.constant"() {value = dense<[1, 1, 9]> : tensor<3xi64>} : () -> tensor<3xi64>
  %y = "prim.gather"(%x, %indices) {axis = 0, batch_dims = 0} : (tensor<5x2xf32>, tensor<3xi64>) -> tensor<3x2xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<5x2xf32>, tensor<5x2xf32>) -> tensor<5x2xf32>
  return %dx : tensor<5x2xf32>
}

// CHECK-LABEL: func.func @rows_that_a_scatter_overwrites_get_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[ZEROS:.*]] = "prim.broadcast"(%[[ZERO]]) {shape = [2]}
// CHECK-NEXT: %[[DX:.*]] = "prim.scatter"(%arg1, %arg2, %[[ZEROS]]) {combine = "assign"}
// CHECK-NEXT: return %[[DX]] :
func.func @rows_that_a_scatter_overwrites_get_zero(%x: tensor<5xf32>, %dy: tensor<5xf32>, %indices: tensor<2xi64>, %updates: tensor<2xf32>) -> tensor<5xf32> {
  %y = "prim.scatter"(%x, %indices, %updates) {combine = "assign"} : (tensor<5xf32>, tensor<2xi64>, tensor<2xf32>) -> tensor<5xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>) -> tensor<5xf32>
  return %dx : tensor<5xf32>
}

// CHECK-LABEL: func.func @an_update_that_a_scatter_drops_gets_zero(
// CHECK-NEXT: %[[INDICES:.*]] = "prim.constant"() {value = dense<[3, 7]>
// CHECK-NEXT: %[[KEPT:.*]] = "prim.constant"() {value = dense<[true, false]>
// CHECK-NEXT: %[[FOUND:.*]] = "prim.gather"(%arg1, %[[INDICES]]) {axis = 0 : i64, batch_dims = 0 : i64}
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[ZEROS:.*]] = "prim.broadcast"(%[[ZERO]])
// CHECK-NEXT: %[[DU:.*]] = "prim.select"(%[[KEPT]], %[[FOUND]], %[[ZEROS]])
// CHECK-NEXT: return %arg1, %[[DU]] :
func.func @an_update_that_a_scatter_drops_gets_zero(%x: tensor<5xf32>, %dy: tensor<5xf32>, %updates: tensor<2xf32>) -> (tensor<5xf32>, tensor<2xf32>) {
  %indices = "prim.constant"() {value = dense<[3, 7]> : tensor<2xi64>} : () -> tensor<2xi64>
  %y = "prim.scatter"(%x, %indices, %updates) {combine = "add"} : (tensor<5xf32>, tensor<2xi64>, tensor<2xf32>) -> tensor<5xf32>
  %dx, %du = "gk.gradients"(%y, %dy, %x, %updates, %x) {variables = ["", ""], ys = 1} : (tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<2xf32>, tensor<5xf32>) -> (tensor<5xf32>, tensor<2xf32>)
  return %dx, %du : tensor<5xf32>, tensor<2xf32>
}

// CHECK-LABEL: func.func @windows_that_do_not_overlap_are_laid_end_to_end(
// CHECK-NEXT: %[[DX:.*]] = "prim.reshape"(%arg1) {shape = [6]}
// CHECK-NEXT: return %[[DX]] :
func.func @windows_that_do_not_overlap_are_laid_end_to_end(%x: tensor<6xf32>, %dy: tensor<3x2xf32>) -> tensor<6xf32> {
  %y = "prim.windows"(%x) {window = [2], strides = [2], dilations = [1], counts = [3]} : (tensor<6xf32>) -> tensor<3x2xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  return %dx : tensor<6xf32>
}

// CHECK-LABEL: func.func @one_element_of_a_list(
// CHECK-NEXT: %[[ZEROS:.*]] = "prim.list_new"() {{.*}}length = 4 : i64
// CHECK-NEXT: %[[ROWS:.*]] = "prim.list_set"(%[[ZEROS]], %arg1) {index = 2 : i64}
// CHECK-NEXT: %[[DX:.*]] = "prim.list_stack"(%[[ROWS]]) {{.*}} -> tensor<4x3xf32>
// CHECK-NEXT: return %[[DX]] :
func.func @one_element_of_a_list(%x: tensor<4x3xf32>, %dy: tensor<3xf32>) -> tensor<4x3xf32> {
  %rows = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
  %y = "prim.list_get"(%rows) {index = 2, shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<3xf32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<3xf32>, tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x3xf32>
  return %dx : tensor<4x3xf32>
}
