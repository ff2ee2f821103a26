// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// CHECK-LABEL: define {{.*}}@reduce0.1(
// CHECK: fadd <32 x float>
// CHECK: fadd <16 x float>
// CHECK: fadd <8 x float>
// CHECK: fadd <4 x float>
// CHECK: fadd <2 x float>
// CHECK: [[SUM:%v[0-9]+]] = fadd float
// CHECK: store float [[SUM]]
func.func @a_row_is_summed_in_lanes_and_then_by_halves(%x: tensor<4x64xf32>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%x) {axes = [1], combine = "add"} : (tensor<4x64xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@reduce0.1(
// CHECK: fadd <32 x float>
// CHECK-NOT: {{shufflevector|extractelement}}
// CHECK: ret void
func.func @columns_never_cross_lanes(%x: tensor<16x64xf32>) -> tensor<64xf32> {
  %0 = "prim.reduce"(%x) {axes = [0], combine = "add"} : (tensor<16x64xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// -----

// A block is 256 steps of 32 lanes.
// CHECK-LABEL: define {{.*}}@reduce0.1(
// CHECK: add nsw i64 {{.*}}, 32{{$}}
// CHECK: add nsw i64 {{.*}}, 8192{{$}}
func.func @a_long_sum_goes_in_blocks(%x: tensor<512x16384xf32>) -> tensor<512xf32> {
  %0 = "prim.reduce"(%x) {axes = [1], combine = "add"} : (tensor<512x16384xf32>) -> tensor<512xf32>
  return %0 : tensor<512xf32>
}

// -----

// The pass that sums the exponentials leaves them in the result, and the next only divides.
// CHECK-LABEL: define {{.*}}@reduce0.1(
// CHECK: @llvm.fmuladd
// CHECK: extractelement
// CHECK-NOT: @llvm.fmuladd
// CHECK: [[KEPT:%v[0-9]+]] = load <{{[0-9]+}} x float>
// CHECK-NOT: @llvm.fmuladd
// CHECK: fdiv <{{[0-9]+}} x float> [[KEPT]],
func.func @a_softmax_takes_each_exponential_once(%x: tensor<16x64xf32>) -> tensor<16x64xf32> {
  %0 = "prim.exp"(%x) : (tensor<16x64xf32>) -> tensor<16x64xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "add"} : (tensor<16x64xf32>) -> tensor<16xf32>
  %2 = "prim.reshape"(%1) {shape = [16, 1]} : (tensor<16xf32>) -> tensor<16x1xf32>
  %3 = "prim.broadcast"(%2) {shape = [16, 64]} : (tensor<16x1xf32>) -> tensor<16x64xf32>
  %4 = "prim.div"(%0, %3) : (tensor<16x64xf32>, tensor<16x64xf32>) -> tensor<16x64xf32>
  return %4 : tensor<16x64xf32>
}
