// RUN: graphkiln opt %s -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s -DSTEP=32
// RUN: graphkiln opt %s -p 'target-cpu{arch=avx512},cpu-kernels' --emit llvm | filecheck %s -DSTEP=64
// RUN: graphkiln opt %s -p 'target-cpu{arch=aarch64},cpu-kernels' --emit llvm | filecheck %s -DSTEP=16

// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK: [[X:%v[0-9]+]] = load <[[STEP]] x float>
// CHECK: [[Y:%v[0-9]+]] = fneg <[[STEP]] x float> [[X]]
// CHECK: store <[[STEP]] x float> [[Y]]
// CHECK-NOT: masked
// CHECK: ret void
func.func @four_vectors_a_step(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %0 = "prim.neg"(%x) : (tensor<4096xf32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}
