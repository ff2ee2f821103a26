// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},fuse,turn-short-rows,schedule' | filecheck %s

// CHECK-LABEL: func.func @upsampled_rows_are_turned
// CHECK: "prim.transpose"{{.*}} -> tensor<4x21x64xf32>
// CHECK: "loop.kernel"
// CHECK: "prim.transpose"{{.*}} -> tensor<4x64x21xf32>
// CHECK: lanes = "result"
func.func @upsampled_rows_are_turned(%x: tensor<4x64x21xf32>, %i: tensor<32xi32>) -> tensor<32x64xf32> {
  %0 = "prim.gather"(%x, %i) {axis = 0, batch_dims = 0} : (tensor<4x64x21xf32>, tensor<32xi32>) -> tensor<32x64x21xf32>
  %1 = "prim.reduce"(%0) {axes = [2], combine = "max"} : (tensor<32x64x21xf32>) -> tensor<32x64xf32>
  return %1 : tensor<32x64xf32>
}

// -----

// CHECK-LABEL: func.func @rows_that_are_read_about_once_stay
// CHECK-NOT: "prim.transpose"
// CHECK: lanes = "reduction"
func.func @rows_that_are_read_about_once_stay(%x: tensor<4x64x21xf32>, %i: tensor<8xi32>) -> tensor<8x64xf32> {
  %0 = "prim.gather"(%x, %i) {axis = 0, batch_dims = 0} : (tensor<4x64x21xf32>, tensor<8xi32>) -> tensor<8x64x21xf32>
  %1 = "prim.reduce"(%0) {axes = [2], combine = "max"} : (tensor<8x64x21xf32>) -> tensor<8x64xf32>
  return %1 : tensor<8x64xf32>
}

// -----

// CHECK-LABEL: func.func @rows_that_each_lane_would_pick_stay
// CHECK-NOT: "prim.transpose"
// CHECK: lanes = "reduction"
func.func @rows_that_each_lane_would_pick_stay(%x: tensor<4x21xf32>, %i: tensor<64xi32>) -> tensor<64xf32> {
  %0 = "prim.gather"(%x, %i) {axis = 0, batch_dims = 0} : (tensor<4x21xf32>, tensor<64xi32>) -> tensor<64x21xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "max"} : (tensor<64x21xf32>) -> tensor<64xf32>
  return %1 : tensor<64xf32>
}
