// RUN: graphkiln opt %s -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s --check-prefix=AVX2
// RUN: graphkiln opt %s -p 'target-cpu{arch=avx512},cpu-kernels' --emit llvm | filecheck %s --check-prefix=AVX512
// RUN: graphkiln opt %s -p 'target-cpu{arch=aarch64},cpu-kernels' --emit llvm | filecheck %s --check-prefix=NEON

// A square of n vectors is turned over by n log n shuffles.

// AVX2-LABEL: define {{.*}}@map0.1(
// AVX2-NOT: gather
// AVX2: call void @transpose.8(
// AVX2-NOT: scatter
// AVX2: define {{.*}}@transpose.8(
// AVX2-COUNT-24: shufflevector <8 x float>
// AVX2-NOT: shufflevector

// AVX512-LABEL: define {{.*}}@map0.1(
// AVX512-NOT: gather
// AVX512: call void @transpose.16(
// AVX512-NOT: scatter
// AVX512: define {{.*}}@transpose.16(
// AVX512-COUNT-64: shufflevector <16 x float>
// AVX512-NOT: shufflevector

// NEON-LABEL: define {{.*}}@map0.1(
// NEON-NOT: gather
// NEON: call void @transpose.4(
// NEON-NOT: scatter
// NEON: define {{.*}}@transpose.4(
// NEON-COUNT-8: shufflevector <4 x float>
// NEON-NOT: shufflevector
func.func @main(%x: tensor<32x64xf32>) -> tensor<64x32xf32> {
  %0 = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<32x64xf32>) -> tensor<64x32xf32>
  return %0 : tensor<64x32xf32>
}
