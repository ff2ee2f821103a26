// RUN: graphkiln opt %s --split-input-file -p cpu-kernels --emit llvm | filecheck %s

// CHECK-LABEL: define {{.*}}@tile.widen.6x2.
// CHECK: shl <8 x i32> {{.*}}splat (i32 16)
// CHECK-COUNT-12: call <8 x float> @llvm.fmuladd
// CHECK: and <8 x i32> {{.*}}splat (i32 -65536)
// CHECK-COUNT-108: call <8 x float> @llvm.fmuladd
// CHECK-NOT: @llvm.fmuladd
// CHECK: ret void
module attributes {loop.target = {arch = "avx2"}} {
  func.func @pairs_are_widened_by_a_shift_and_a_mask(%x: tensor<6x64xbf16>, %panels: tensor<1x32x16xui32>) -> tensor<6x16xf32> {
    %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 16, packing = "bf16x2"} : (tensor<6x64xbf16>, tensor<1x32x16xui32>) -> tensor<6x16xf32>
    return %0 : tensor<6x16xf32>
  }
}

// -----

// CHECK-LABEL: define {{.*}}@tile.dot.6x4.
// CHECK-NOT: @llvm.fmuladd
// CHECK-COUNT-120: call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512
// CHECK-NOT: call <16 x float>
// CHECK: ret void
module attributes {loop.target = {arch = "avx512", has_bf16 = true}} {
  func.func @one_instruction_takes_a_pair(%x: tensor<6x64xbf16>, %panels: tensor<1x32x64xui32>) -> tensor<6x64xf32> {
    %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 64, packing = "bf16x2"} : (tensor<6x64xbf16>, tensor<1x32x64xui32>) -> tensor<6x64xf32>
    return %0 : tensor<6x64xf32>
  }
}
