// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// CHECK-LABEL: define {{.*}}@matmul0.1(
// CHECK: call void @tile.float.6x2.
// CHECK-NOT: call void @tile
// CHECK: [[SUMS:%v[0-9]+]] = load <16 x float>
// CHECK: [[BIAS:%v[0-9]+]] = load <16 x float>
// CHECK: [[Y:%v[0-9]+]] = fadd <16 x float> [[SUMS]], [[BIAS]]
// CHECK: store <16 x float> [[Y]]
func.func @the_epilogue_takes_a_tile_before_it_is_stored(%x: tensor<48x64xf32>, %panels: tensor<2x64x16xf32>, %bias: tensor<32xf32>) -> tensor<48x32xf32> {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<48x64xf32>, tensor<2x64x16xf32>) -> tensor<48x32xf32>
  %1 = "prim.broadcast"(%bias) {shape = [48, 32]} : (tensor<32xf32>) -> tensor<48x32xf32>
  %2 = "prim.add"(%0, %1) : (tensor<48x32xf32>, tensor<48x32xf32>) -> tensor<48x32xf32>
  return %2 : tensor<48x32xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@matmul0.1(
// CHECK: call void @tile.float.2x2.
// CHECK: call void @tile.float.6x2.
// CHECK: @llvm.masked.store.v8f32{{.*}}<i1 1, i1 1, i1 1, i1 1, i1 1, i1 0, i1 0, i1 0>
func.func @ragged_edges_take_a_shorter_tile_and_a_mask(%x: tensor<50x64xf32>, %panels: tensor<2x64x16xf32>) -> tensor<50x29xf32> {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 29, packing = "plain"} : (tensor<50x64xf32>, tensor<2x64x16xf32>) -> tensor<50x29xf32>
  return %0 : tensor<50x29xf32>
}

// -----

// Four copies of each of its 2 sums hide the latency.
// CHECK-LABEL: define {{.*}}@tile.float.1x2.
// CHECK-COUNT-8: store <8 x float> splat (float 0x0000000000000000)
// CHECK-NOT: splat (float
// CHECK: ret void
func.func @one_row_keeps_several_sums_in_flight(%x: tensor<1x64xf32>, %panels: tensor<1x64x16xf32>) -> tensor<1x16xf32> {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<1x64xf32>, tensor<1x64x16xf32>) -> tensor<1x16xf32>
  return %0 : tensor<1x16xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@matmul0.1(
// CHECK-NOT: call void @tile
// CHECK-COUNT-60: call <8 x float> @llvm.fmuladd
// CHECK-NOT: {{call void @tile|@llvm.fmuladd}}
// CHECK: ret void
func.func @a_shallow_product_calls_no_tile(%x: tensor<120x16xf32>, %panels: tensor<2x16x16xf32>) -> tensor<120x32xf32> {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<120x16xf32>, tensor<2x16x16xf32>) -> tensor<120x32xf32>
  return %0 : tensor<120x32xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@matmul0.1(
// CHECK-NOT: gather
// CHECK-COUNT-24: shufflevector <8 x float> %v{{[0-9]+}}, <8 x float> %v
// CHECK-COUNT-8: store <8 x float>
// CHECK: call void @tile.float.6x2.
func.func @a_transposed_right_side_is_packed_by_shuffles(%x: tensor<12x64xf32>, %w: tensor<32x64xf32>) -> tensor<12x32xf32> {
  %0 = "prim.transpose"(%w) {perm = [1, 0]} : (tensor<32x64xf32>) -> tensor<64x32xf32>
  %1 = "prim.dot"(%x, %0) : (tensor<12x64xf32>, tensor<64x32xf32>) -> tensor<12x32xf32>
  return %1 : tensor<12x32xf32>
}
