// RUN: graphkiln opt %s -p 'tf-to-prim,target-gpu{arch=sm_80 multiprocessors=2},gpu-kernels' -o %t
// RUN: graphkiln opt %t --emit ptx | filecheck %s --check-prefix=CHOSEN
// RUN: sed 's/tile = \[64, 64\]/tile = [32, 64]/' %t | graphkiln opt --emit ptx | filecheck %s --check-prefix=SHORTER
// RUN: sed 's/stages = 4/stages = 3/' %t | graphkiln opt --emit ptx | filecheck %s --check-prefix=STAGES
// RUN: sed 's/"fma"/"tf32"/' %t | not graphkiln opt --emit ptx 2>&1 | filecheck %s --check-prefix=TF32

// Each of the 128 threads has its share of the tile's sums, and a stage gives each sum 16 multiply-adds.

// CHOSEN: .entry k0_gemm_f32_64x64_fma(
// CHOSEN: cp.async.wait_group 2;
// CHOSEN-COUNT-512: fma.rn.ftz.f32
// CHOSEN-NOT: fma.rn
// CHOSEN: launch k0_gemm_f32_64x64_fma<<<2, 128, 37888>>>

// SHORTER: .entry k0_gemm_f32_32x64_fma(
// SHORTER-COUNT-256: fma.rn.ftz.f32
// SHORTER-NOT: fma.rn
// SHORTER: launch k0_gemm_f32_32x64_fma<<<4, 128, 27648>>>

// STAGES: cp.async.wait_group 1;
// STAGES: launch k0_gemm_f32_64x64_fma<<<2, 128, 28416>>>

// TF32: error: this sm_80 target multiplies f32 by fma, not by tf32
func.func @main(%x: tensor<128x256xf32>, %w: tensor<256x64xf32>) -> tensor<128x64xf32> {
  %0 = "tf.MatMul"(%x, %w) : (tensor<128x256xf32>, tensor<256x64xf32>) -> tensor<128x64xf32>
  return %0 : tensor<128x64xf32>
}
