// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80},gpu-kernels' --emit ptx | filecheck %s

// The row is read once, and stays in registers for the division.
// CHECK-LABEL: .entry k0_rows(
// CHECK: ld.global.nc.v4.b32
// CHECK-COUNT-5: shfl.sync.bfly.b32
// CHECK-NOT: {{ld.global|shfl|bar.sync}}
// CHECK: st.global.v4.b32
// CHECK: launch k0_rows<<<16, 128, 0>>>
func.func @a_warp_needs_no_barrier(%x: tensor<64x128xf32>) -> tensor<64x128xf32> {
  %0 = "prim.exp"(%x) : (tensor<64x128xf32>) -> tensor<64x128xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "add"} : (tensor<64x128xf32>) -> tensor<64xf32>
  %2 = "prim.reshape"(%1) {shape = [64, 1]} : (tensor<64xf32>) -> tensor<64x1xf32>
  %3 = "prim.broadcast"(%2) {shape = [64, 128]} : (tensor<64x1xf32>) -> tensor<64x128xf32>
  %4 = "prim.div"(%0, %3) : (tensor<64x128xf32>, tensor<64x128xf32>) -> tensor<64x128xf32>
  return %4 : tensor<64x128xf32>
}

// -----

// CHECK-LABEL: .entry k0_rows(
// CHECK-COUNT-4: ld.global.nc.v4.b32
// CHECK-COUNT-5: shfl.sync.bfly.b32
// CHECK: st.shared.b32
// CHECK: bar.sync
// CHECK: ld.shared.b32
// CHECK-COUNT-3: shfl.sync.bfly.b32
// CHECK-NOT: {{ld.global|shfl|bar.sync}}
// CHECK-COUNT-4: st.global.v4.b32
// CHECK: launch k0_rows<<<4, 256, 128>>>
func.func @eight_warps_meet_at_one_barrier(%x: tensor<4x4096xf32>) -> tensor<4x4096xf32> {
  %0 = "prim.exp"(%x) : (tensor<4x4096xf32>) -> tensor<4x4096xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "add"} : (tensor<4x4096xf32>) -> tensor<4xf32>
  %2 = "prim.reshape"(%1) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %3 = "prim.broadcast"(%2) {shape = [4, 4096]} : (tensor<4x1xf32>) -> tensor<4x4096xf32>
  %4 = "prim.div"(%0, %3) : (tensor<4x4096xf32>, tensor<4x4096xf32>) -> tensor<4x4096xf32>
  return %4 : tensor<4x4096xf32>
}
