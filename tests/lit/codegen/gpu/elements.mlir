// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80},gpu-kernels' --emit ptx | filecheck %s

// CHECK-LABEL: .entry k0_map(
// CHECK: ld.global.nc.v4.b32
// CHECK-COUNT-4: abs.ftz.f32
// CHECK: st.global.v4.b32
// CHECK-NOT: .global
// CHECK: launch k0_map<<<4, 256, 0>>>
func.func @a_thread_takes_16_bytes(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %0 = "prim.abs"(%x) : (tensor<4096xf32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// -----

// CHECK-LABEL: .entry k0_map(
// CHECK: ld.global.nc.v4.b32
// CHECK: st.global.v4.b32
// CHECK: launch k0_map<<<2, 256, 0>>>
func.func @which_are_8_halves(%x: tensor<4096xf16>) -> tensor<4096xf16> {
  %0 = "prim.abs"(%x) : (tensor<4096xf16>) -> tensor<4096xf16>
  return %0 : tensor<4096xf16>
}

// -----

// CHECK-LABEL: .entry k0_map(
// CHECK: st.global.v4.b32
// CHECK: ld.global.nc.b32
// CHECK: st.global.b32
// CHECK: launch k0_map<<<5, 256, 0>>>
func.func @more_threads_take_the_odd_elements(%x: tensor<4099xf32>) -> tensor<4099xf32> {
  %0 = "prim.abs"(%x) : (tensor<4099xf32>) -> tensor<4099xf32>
  return %0 : tensor<4099xf32>
}

// -----

// CHECK-LABEL: .entry k0_map(
// CHECK-DAG: ld.global.nc.v4.b32
// CHECK-DAG: ld.global.nc.b32
// CHECK-NOT: ld.global
// CHECK: st.global.v4.b32
func.func @neighbours_share_one_load_of_their_factor(%x: tensor<64x64xf32>, %s: tensor<64x1xf32>) -> tensor<64x64xf32> {
  %0 = "prim.broadcast"(%s) {shape = [64, 64]} : (tensor<64x1xf32>) -> tensor<64x64xf32>
  %1 = "prim.mul"(%x, %0) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %1 : tensor<64x64xf32>
}
