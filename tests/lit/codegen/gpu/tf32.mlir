// RUN: graphkiln opt %s -p 'target-gpu{arch=sm_80 multiprocessors=1 tf32},gpu-kernels' --emit ptx | filecheck %s --check-prefix=SM80
// RUN: graphkiln opt %s -p 'target-gpu{arch=sm_75 multiprocessors=1 tf32},gpu-kernels' --emit ptx | filecheck %s --check-prefix=SM75

// SM80: .entry k0_gemm_f32_64x64_tf32(
// SM80: cvt.rna.tf32.f32
// SM80-COUNT-16: mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
// SM80-NOT: fma.rn

// SM75: .entry k0_gemm_f32_64x64_fma(
// SM75-NOT: tf32
// SM75-COUNT-512: fma.rn.ftz.f32
func.func @operands_are_rounded_where_tensor_cores_take_them(%x: tensor<64x256xf32>, %w: tensor<256x64xf32>) -> tensor<64x64xf32> {
  %0 = "prim.dot"(%x, %w) : (tensor<64x256xf32>, tensor<256x64xf32>) -> tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}
