// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// The direct convolution runs only if the first task has set a flag.
// CHECK-LABEL: define {{.*}}@winograd_conv0(
// CHECK: call void @winograd_conv0.1(
// CHECK: [[SPOILED:%v[0-9]+]] = icmp ne i64 {{.*}}, 0
// CHECK-NEXT: br i1 [[SPOILED]]
// CHECK: call void @winograd_conv0.2(
// CHECK: define {{.*}}@winograd_conv0.1(
// CHECK: call void @winograd.input.4.32.f32(
// CHECK: call void @tile.float.6x2.
// CHECK: [[NOT_FINITE:%v[0-9]+]] = call i1 @winograd.output.4.
// CHECK-NEXT: br i1 [[NOT_FINITE]]
// CHECK: store atomic i64 1
// CHECK: define {{.*}}@winograd.output.4.
// CHECK-COUNT-36: load <8 x float>
// CHECK-NOT: load <8 x float>
// CHECK-COUNT-16: store <8 x float>
// CHECK-NOT: store
// CHECK: ret i1
func.func @three_stages_in_one_task(%x: tensor<4x8x8x32xf32>, %panels: tensor<1x1x288x16xf32>, %spread: tensor<36x1x32x16xf32>) -> tensor<4x8x8x16xf32> {
  %0 = "loop.winograd_conv"(%x, %panels, %spread) {accumulate = f32, columns = 16, dilations = [1, 1], low = [1, 1], packing = "plain", size = [8, 8], strides = [1, 1], tile = 4, window = [3, 3]} : (tensor<4x8x8x32xf32>, tensor<1x1x288x16xf32>, tensor<36x1x32x16xf32>) -> tensor<4x8x8x16xf32>
  return %0 : tensor<4x8x8x16xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@winograd.input.2.11.f32(
// CHECK-COUNT-16: load <8 x float>
// CHECK-NOT: fmul
// CHECK-COUNT-16: store <8 x float>
// CHECK-COUNT-16: @llvm.masked.load.v4f32{{.*}}<i1 1, i1 1, i1 1, i1 0>
// CHECK-COUNT-16: @llvm.masked.store.v4f32{{.*}}<i1 1, i1 1, i1 1, i1 0>
func.func @the_small_input_transform_only_adds_and_masks_its_last_channels(%x: tensor<1x4x4x11xf32>) -> tensor<4x16x11xf32> {
  %0 = "loop.winograd_input"(%x) {low = [1, 1], size = [4, 4], tile = 2} : (tensor<1x4x4x11xf32>) -> tensor<4x16x11xf32>
  return %0 : tensor<4x16x11xf32>
}
