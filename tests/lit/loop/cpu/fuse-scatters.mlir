// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},fuse,schedule' | filecheck %s
// RUN: graphkiln opt %s --split-input-file -p 'target-gpu,fuse' | filecheck %s --check-prefix=GPU

// CHECK-LABEL: func.func @gathered_rows_are_not_stored
// CHECK: "prim.gather"
// CHECK-NOT: "loop.kernel"
// CHECK: "prim.scatter"
// CHECK: kind = "bands"
// GPU-LABEL: func.func @gathered_rows_are_not_stored
// GPU: "prim.gather"
// GPU: "loop.kernel"
// GPU: "prim.scatter"
func.func @gathered_rows_are_not_stored(%x: tensor<9x32xf32>, %i: tensor<99xi32>, %zero: tensor<f32>) -> tensor<9x32xf32> {
  %0 = "prim.broadcast"(%zero) {shape = [9, 32]} : (tensor<f32>) -> tensor<9x32xf32>
  %1 = "prim.gather"(%x, %i) {axis = 0, batch_dims = 0} : (tensor<9x32xf32>, tensor<99xi32>) -> tensor<99x32xf32>
  %2 = "prim.scatter"(%0, %i, %1) {combine = "add"} : (tensor<9x32xf32>, tensor<99xi32>, tensor<99x32xf32>) -> tensor<9x32xf32>
  return %2 : tensor<9x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_scatter_that_may_work_in_place_is_alone
// CHECK: "prim.gather"
// CHECK: "loop.kernel"
// CHECK: "prim.scatter"
func.func @a_scatter_that_may_work_in_place_is_alone(%x: tensor<9x32xf32>, %i: tensor<99xi32>) -> tensor<9x32xf32> {
  %1 = "prim.gather"(%x, %i) {axis = 0, batch_dims = 0} : (tensor<9x32xf32>, tensor<99xi32>) -> tensor<99x32xf32>
  %2 = "prim.scatter"(%x, %i, %1) {combine = "add"} : (tensor<9x32xf32>, tensor<99xi32>, tensor<99x32xf32>) -> tensor<9x32xf32>
  return %2 : tensor<9x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_reduction_stays_out_and_short_rows_are_serial
// CHECK: "prim.reduce"
// CHECK: "loop.kernel"
// CHECK: "prim.scatter"
// CHECK: kind = "serial"
func.func @a_reduction_stays_out_and_short_rows_are_serial(%x: tensor<99x32xf32>, %i: tensor<99xi32>, %zero: tensor<f32>) -> tensor<9xf32> {
  %0 = "prim.broadcast"(%zero) {shape = [9]} : (tensor<f32>) -> tensor<9xf32>
  %1 = "prim.reduce"(%x) {axes = [1], combine = "add"} : (tensor<99x32xf32>) -> tensor<99xf32>
  %2 = "prim.scatter"(%0, %i, %1) {combine = "add"} : (tensor<9xf32>, tensor<99xi32>, tensor<99xf32>) -> tensor<9xf32>
  return %2 : tensor<9xf32>
}
