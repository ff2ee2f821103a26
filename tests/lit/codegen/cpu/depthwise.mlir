// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s -DN=8
// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx512},cpu-kernels' --emit llvm | filecheck %s -DN=16
// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=aarch64},cpu-kernels' --emit llvm | filecheck %s -DN=8

// For a row of the window, a run of 8 outputs takes 24 products from only 10 pixels.
// CHECK-LABEL: define {{.*}}@depthwise0.1(
// CHECK-COUNT-10: select i1 {{.*}}, ptr @zeros
// CHECK-NOT: @zeros
// CHECK: ret void
func.func @each_pixel_is_loaded_once(%x: tensor<1x4x8x16xf32>, %w: tensor<3x3x1x16xf32>) -> tensor<1x4x8x16xf32> {
  %0 = "prim.conv"(%x, %w) {dilations = [1, 1], groups = 16, low = [1, 1], size = [4, 8], strides = [1, 1]} : (tensor<1x4x8x16xf32>, tensor<3x3x1x16xf32>) -> tensor<1x4x8x16xf32>
  return %0 : tensor<1x4x8x16xf32>
}

// -----

// NEON has the registers for two vectors of channels in a step.
// CHECK-LABEL: define {{.*}}@depthwise0.1(
// CHECK-COUNT-24: call <[[N]] x float> @llvm.fmuladd
// CHECK-NOT: @llvm.fmuladd
// CHECK: ret void
func.func @channels_go_across_the_lanes(%x: tensor<1x4x8x16xf32>, %w: tensor<3x3x1x16xf32>) -> tensor<1x4x8x16xf32> {
  %0 = "prim.conv"(%x, %w) {dilations = [1, 1], groups = 16, low = [1, 1], size = [4, 8], strides = [1, 1]} : (tensor<1x4x8x16xf32>, tensor<3x3x1x16xf32>) -> tensor<1x4x8x16xf32>
  return %0 : tensor<1x4x8x16xf32>
}
