// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80 multiprocessors=1},gpu-kernels' --emit ptx | filecheck %s --check-prefixes=CHECK,SM80
// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_75 multiprocessors=1},gpu-kernels' --emit ptx | filecheck %s --check-prefixes=CHECK,SM75

// CHECK-LABEL: .entry k0_gemm_f32_64x64_fma(
// SM80-NOT: ld.global
// SM80: cp.async.cg.shared.global {{.*}}, 16
// SM80: cp.async.commit_group
// SM80: cp.async.wait_group 2;
// SM75-NOT: cp.async
// SM75: ld.global.nc.v4.b32
// SM75: st.shared.v4.b32
// CHECK: bar.sync
// CHECK: ld.shared.v4.b32
// CHECK-NOT: mma.sync
// CHECK-COUNT-512: fma.rn.ftz.f32
// CHECK: st.global.v4.b32
func.func @f32_is_staged_16_bytes_at_a_time(%x: tensor<64x256xf32>, %w: tensor<256x64xf32>) -> tensor<64x64xf32> {
  %0 = "prim.dot"(%x, %w) : (tensor<64x256xf32>, tensor<256x64xf32>) -> tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}

// -----

// The right side's lines do not run along the sum, so its squares are transposed as they are loaded.
// CHECK-LABEL: .entry k0_gemm_f16_64x64_mma(
// CHECK: ldmatrix.sync.aligned.m8n8.x4.shared.b16
// CHECK: ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16
// SM80-COUNT-16: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// SM75-COUNT-32: mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
// CHECK-NOT: fma.rn
// CHECK: st.global.v4.b16
func.func @f16_is_summed_in_f32_on_tensor_cores(%x: tensor<64x256xf16>, %w: tensor<256x64xf16>) -> tensor<64x64xf16> {
  %0 = "prim.dot"(%x, %w) : (tensor<64x256xf16>, tensor<256x64xf16>) -> tensor<64x64xf16>
  return %0 : tensor<64x64xf16>
}

// -----

// CHECK-LABEL: .entry k0_gemm_bf16_64x64_
// SM80-COUNT-16: mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
// SM75-NOT: mma.sync
// SM75: fma.rn.ftz.f32
// CHECK: st.global.{{v4.b16|v2.b32|b64}}
func.func @bf16_has_tensor_cores_from_sm_80(%x: tensor<64x256xbf16>, %w: tensor<256x64xbf16>) -> tensor<64x64xbf16> {
  %0 = "prim.dot"(%x, %w) : (tensor<64x256xbf16>, tensor<256x64xbf16>) -> tensor<64x64xbf16>
  return %0 : tensor<64x64xbf16>
}

// -----

// CHECK-LABEL: .entry k0_gemm_f32_64x64_fma(
// CHECK-NOT: cp.async.cg
// CHECK: ld.global{{(.nc)?}}.b32
// CHECK-NOT: cp.async.cg
// CHECK: st.global.b32
func.func @unaligned_rows_are_fetched_by_the_element(%x: tensor<64x67xf32>, %w: tensor<67x63xf32>) -> tensor<64x63xf32> {
  %0 = "prim.dot"(%x, %w) : (tensor<64x67xf32>, tensor<67x63xf32>) -> tensor<64x63xf32>
  return %0 : tensor<64x63xf32>
}
