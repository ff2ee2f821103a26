// RUN: graphkiln opt %s -p 'target-cpu{arch=avx2},cpu-kernels' --emit asm | filecheck %s --check-prefix=AVX2
// RUN: graphkiln opt %s -p 'target-cpu{arch=avx512},cpu-kernels' --emit asm | filecheck %s --check-prefix=AVX512
// RUN: graphkiln opt %s -p 'target-cpu{arch=aarch64},cpu-kernels' --emit asm | filecheck %s --check-prefix=NEON
// RUN: graphkiln opt %s -p 'target-cpu{arch=baseline},cpu-kernels' --emit asm | filecheck %s --check-prefix=SSE2

// The tile fills each target's registers. Its sums take a multiply-add in each of 4 unrolled steps, and in a fifth.

// AVX2: {{^}}tile.float.6x2.{{.*}}:
// AVX2-COUNT-60: vfmadd{{.*}}%ymm
// AVX2-NOT: vfmadd

// AVX512: {{^}}tile.float.6x4.{{.*}}:
// AVX512-COUNT-120: vfmadd{{.*}}%zmm
// AVX512-NOT: vfmadd

// NEON: {{^}}tile.float.6x4.{{.*}}:
// NEON-COUNT-120: fmla{{.*}}.4s
// NEON-NOT: fmla

// SSE2: {{^}}tile.float.6x2.{{.*}}:
// SSE2-COUNT-60: mulps{{.*}}%xmm
// SSE2-NOT: mulps
func.func @main(%x: tensor<48x64xf32>, %w: tensor<64x64xf32>) -> tensor<48x64xf32> {
  %0 = "prim.dot"(%x, %w) : (tensor<48x64xf32>, tensor<64x64xf32>) -> tensor<48x64xf32>
  return %0 : tensor<48x64xf32>
}
