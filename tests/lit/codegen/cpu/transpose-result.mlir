// RUN: graphkiln opt %s -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// Both operands run down the columns, so their sum is taken there, and only one square is turned over.
// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK: fadd <8 x float>
// CHECK: call void @transpose.8(
// CHECK-NOT: {{fadd|call void @transpose}}
// CHECK: ret void
func.func @main(%x: tensor<32x64xf32>, %y: tensor<32x64xf32>) -> tensor<64x32xf32> {
  %0 = "prim.add"(%x, %y) : (tensor<32x64xf32>, tensor<32x64xf32>) -> tensor<32x64xf32>
  %1 = "prim.transpose"(%0) {perm = [1, 0]} : (tensor<32x64xf32>) -> tensor<64x32xf32>
  return %1 : tensor<64x32xf32>
}
