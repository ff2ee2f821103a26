// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80},gpu-kernels' --emit ptx | filecheck %s

// Two shuffles find a row's greatest score among its 4 lanes. No score reaches global memory.
// CHECK-LABEL: .entry k0_attention_f16_mma(
// CHECK: cp.async.cg.shared.global
// CHECK-COUNT-16: mma.sync.aligned.m16n8k16
// CHECK-COUNT-2: shfl.sync.bfly.b32
// CHECK-NOT: shfl
// CHECK: ex2.approx.ftz.f32
// CHECK-NOT: st.global
// CHECK-COUNT-16: mma.sync.aligned.m16n8k16
// CHECK: st.global.v4.b16
// CHECK: arena: 0 bytes
// CHECK: launch k0_attention_f16_mma<<<1, 128,
// CHECK-NEXT: give result0
func.func @both_products_and_the_softmax_are_one_launch(%q: tensor<64x32xf16>, %k: tensor<32x128xf16>, %v: tensor<128x32xf16>) -> tensor<64x32xf16> {
  %0 = "loop.attention"(%q, %k, %v) {accumulate = f32, steps = []} : (tensor<64x32xf16>, tensor<32x128xf16>, tensor<128x32xf16>) -> tensor<64x32xf16>
  return %0 : tensor<64x32xf16>
}

// -----

// CHECK-LABEL: .entry k0_attention_f32_fma(
// CHECK-NOT: mma.sync
// CHECK: fma.rn.ftz.f32
// CHECK-COUNT-3: shfl.sync.bfly.b32
// CHECK-NOT: shfl
// CHECK: ex2.approx.ftz.f32
// CHECK-NOT: mma.sync
// CHECK: st.global.v4.b32
func.func @f32_keeps_its_precision(%q: tensor<64x32xf32>, %k: tensor<32x128xf32>, %v: tensor<128x32xf32>) -> tensor<64x32xf32> {
  %0 = "loop.attention"(%q, %k, %v) {accumulate = f32, steps = []} : (tensor<64x32xf32>, tensor<32x128xf32>, tensor<128x32xf32>) -> tensor<64x32xf32>
  return %0 : tensor<64x32xf32>
}
