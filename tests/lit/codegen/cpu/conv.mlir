// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// The image is not copied: each of a row's 9 pointers is to a pixel or to the zeros.
// CHECK-LABEL: define {{.*}}@conv0.1(
// CHECK-COUNT-9: = select {{.*}}<4 x ptr>
// CHECK-NOT: {{memcpy|x float>}}
// CHECK: call void @tile.float.6x2.
// CHECK: define {{.*}}@tile.float.6x2.
// CHECK-NOT: @zeros
// CHECK: ret void
func.func @padding_is_a_pointer_to_zeros(%x: tensor<1x6x6x16xf32>, %panels: tensor<1x1x144x16xf32>) -> tensor<1x6x6x16xf32> {
  %0 = "loop.conv"(%x, %panels) {accumulate = f32, columns = 16, dilations = [1, 1], low = [1, 1], packing = "plain", size = [6, 6], strides = [1, 1], window = [3, 3]} : (tensor<1x6x6x16xf32>, tensor<1x1x144x16xf32>) -> tensor<1x6x6x16xf32>
  return %0 : tensor<1x6x6x16xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@tile.float.6x2.{{.*}}.skips1(
// CHECK-COUNT-6: icmp eq ptr {{.*}}, @zeros
// CHECK-NOT: @llvm.fmuladd
// CHECK: br i1
// CHECK: @llvm.fmuladd
func.func @a_tap_is_skipped_if_all_six_rows_are_padding(%x: tensor<1x6x6x16xf32>, %panels: tensor<1x1x144x16xf32>) -> tensor<1x6x6x16xf32> {
  %0 = "loop.conv"(%x, %panels) {accumulate = f32, columns = 16, dilations = [1, 1], low = [1, 1], packing = "plain", size = [6, 6], skips_padding = true, strides = [1, 1], window = [3, 3]} : (tensor<1x6x6x16xf32>, tensor<1x1x144x16xf32>) -> tensor<1x6x6x16xf32>
  return %0 : tensor<1x6x6x16xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@conv0.1(
// CHECK-NOT: @zeros
// CHECK: call void @tile.float.{{.}}x2.{{.*}}, i64 3, i64 0, i64 48, ptr
func.func @with_no_padding_a_row_of_the_window_is_one_tap(%x: tensor<1x8x8x16xf32>, %panels: tensor<1x1x144x16xf32>) -> tensor<1x6x6x16xf32> {
  %0 = "loop.conv"(%x, %panels) {accumulate = f32, columns = 16, dilations = [1, 1], low = [0, 0], packing = "plain", size = [6, 6], strides = [1, 1], window = [3, 3]} : (tensor<1x8x8x16xf32>, tensor<1x1x144x16xf32>) -> tensor<1x6x6x16xf32>
  return %0 : tensor<1x6x6x16xf32>
}
