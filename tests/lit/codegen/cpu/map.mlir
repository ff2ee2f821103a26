// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK: load <32 x float>
// CHECK: store <32 x float>
// CHECK: @llvm.masked.load.v4f32{{.*}}<i1 1, i1 1, i1 1, i1 0>
// CHECK: @llvm.masked.store.v4f32{{.*}}<i1 1, i1 1, i1 1, i1 0>
func.func @a_known_end_has_a_constant_mask(%x: tensor<35xf32>) -> tensor<35xf32> {
  %0 = "prim.neg"(%x) : (tensor<35xf32>) -> tensor<35xf32>
  return %0 : tensor<35xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK: store <16 x float>
// CHECK: [[MASK:%v[0-9]+]] = icmp slt <8 x i32> <i32 0, i32 1, i32 2,
// CHECK: @llvm.masked.load.v8f32{{.*}}<8 x i1> [[MASK]],
// CHECK: @llvm.masked.store.v8f32{{.*}}<8 x i1> [[MASK]])
func.func @an_unknown_end_computes_its_mask(%x: tensor<?xf32, #gk.dims<[n]>>) -> tensor<?xf32, #gk.dims<[n]>> {
  %0 = "prim.neg"(%x) : (tensor<?xf32, #gk.dims<[n]>>) -> tensor<?xf32, #gk.dims<[n]>>
  return %0 : tensor<?xf32, #gk.dims<[n]>>
}

// -----

// The row's factor is loaded before the loop along the row, which the `phi` begins.
// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK: [[FACTOR:%v[0-9]+]] = load float
// CHECK: phi i64
// CHECK-NOT: load float
// CHECK: insertelement <32 x float> poison, float [[FACTOR]]
// CHECK: fmul <32 x float>
func.func @a_loop_invariant_is_hoisted(%x: tensor<4x128xf32>, %s: tensor<4x1xf32>) -> tensor<4x128xf32> {
  %0 = "prim.broadcast"(%s) {shape = [4, 128]} : (tensor<4x1xf32>) -> tensor<4x128xf32>
  %1 = "prim.mul"(%x, %0) : (tensor<4x128xf32>, tensor<4x128xf32>) -> tensor<4x128xf32>
  return %1 : tensor<4x128xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK-NOT: {{@expf|@llvm.exp|extractelement}}
// CHECK: call <16 x float> @llvm.fmuladd
// CHECK-NOT: {{@expf|@llvm.exp|extractelement}}
// CHECK: store <16 x float>
func.func @exp_is_a_polynomial_on_vectors(%x: tensor<256xf32>) -> tensor<256xf32> {
  %0 = "prim.exp"(%x) : (tensor<256xf32>) -> tensor<256xf32>
  return %0 : tensor<256xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK-NOT: gather
// CHECK: [[SPAN:%v[0-9]+]] = call <16 x float> @llvm.masked.load
// CHECK-NEXT: shufflevector <16 x float> [[SPAN]], {{.*}}<i32 0, i32 2, i32 4, i32 6, i32 8, i32 10, i32 12, i32 14>
func.func @a_short_stride_is_a_load_and_a_shuffle(%x: tensor<128xf32>) -> tensor<64xf32> {
  %0 = "prim.slice"(%x) {shape = [64], start = [0], step = [2]} : (tensor<128xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@map0.1(
// CHECK: [[X:%v[0-9]+]] = call <8 x float> @llvm.masked.gather
// CHECK: store <8 x float> [[X]]
func.func @a_long_stride_is_a_gather(%x: tensor<320xf32>) -> tensor<64xf32> {
  %0 = "prim.slice"(%x) {shape = [64], start = [0], step = [5]} : (tensor<320xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}
