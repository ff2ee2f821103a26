// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80},gpu-kernels' --emit ptx | filecheck %s

// CHECK-LABEL: .entry k0_transpose(
// CHECK-COUNT-4: ld.global.nc.v4.b32
// CHECK-NOT: {{ld.global|st.shared|bar.sync}}
// CHECK-COUNT-4: st.global.v4.b32
// CHECK: launch k0_transpose<<<8, 64, 0>>>
func.func @a_thread_turns_4x4_elements_in_registers(%x: tensor<64x128xf32>) -> tensor<128x64xf32> {
  %0 = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<64x128xf32>) -> tensor<128x64xf32>
  return %0 : tensor<128x64xf32>
}

// -----

// CHECK-LABEL: .entry k0_transpose(
// CHECK-NOT: .v4.
// CHECK-COUNT-16: st.global.b32
// CHECK: launch k0_transpose<<<8, 64, 0>>>
func.func @odd_sides_go_by_the_element(%x: tensor<63x127xf32>) -> tensor<127x63xf32> {
  %0 = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<63x127xf32>) -> tensor<127x63xf32>
  return %0 : tensor<127x63xf32>
}
