// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},fuse,fuse-depth-first{cache-bytes=65536},schedule' --verify-each | filecheck %s

// CHECK-LABEL: func.func @expand_and_depthwise
// CHECK-NEXT: "loop.kernel"
// CHECK: "loop.stage"
// CHECK: "loop.matmul"
// CHECK: "loop.stage"
// CHECK: "loop.depthwise"
// CHECK: loop.band_bytes = {{[0-9]+}} : i64, loop.schedule = [{{.*}}kind = "gemm"{{.*}}kind = "depthwise"
// CHECK-NEXT: return
func.func @expand_and_depthwise(%x: tensor<1x64x32x8xf32>, %panels: tensor<1x8x16xf32>, %w: tensor<3x3x16xf32>) -> tensor<1x64x32x16xf32> {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<1x64x32x8xf32>, tensor<1x8x16xf32>) -> tensor<1x64x32x16xf32>
  %1 = "loop.depthwise"(%0, %w) {accumulate = f32, dilations = [1, 1], low = [1, 1], size = [64, 32], strides = [1, 1]} : (tensor<1x64x32x16xf32>, tensor<3x3x16xf32>) -> tensor<1x64x32x16xf32>
  return %1 : tensor<1x64x32x16xf32>
}

// -----

// CHECK-LABEL: func.func @a_result_that_is_needed_whole
// CHECK-NOT: loop.stage
func.func @a_result_that_is_needed_whole(%x: tensor<1x64x32x8xf32>, %panels: tensor<1x8x16xf32>, %w: tensor<3x3x16xf32>) -> (tensor<1x64x32x16xf32>, tensor<1x64x32x16xf32>) {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<1x64x32x8xf32>, tensor<1x8x16xf32>) -> tensor<1x64x32x16xf32>
  %1 = "loop.depthwise"(%0, %w) {accumulate = f32, dilations = [1, 1], low = [1, 1], size = [64, 32], strides = [1, 1]} : (tensor<1x64x32x16xf32>, tensor<3x3x16xf32>) -> tensor<1x64x32x16xf32>
  return %0, %1 : tensor<1x64x32x16xf32>, tensor<1x64x32x16xf32>
}

// -----

// CHECK-LABEL: func.func @an_image_that_fits_the_cache
// CHECK-NOT: loop.stage
func.func @an_image_that_fits_the_cache(%x: tensor<1x64x4x8xf32>, %panels: tensor<1x8x16xf32>, %w: tensor<3x3x16xf32>) -> tensor<1x64x4x16xf32> {
  %0 = "loop.matmul"(%x, %panels) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<1x64x4x8xf32>, tensor<1x8x16xf32>) -> tensor<1x64x4x16xf32>
  %1 = "loop.depthwise"(%0, %w) {accumulate = f32, dilations = [1, 1], low = [1, 1], size = [64, 4], strides = [1, 1]} : (tensor<1x64x4x16xf32>, tensor<3x3x16xf32>) -> tensor<1x64x4x16xf32>
  return %1 : tensor<1x64x4x16xf32>
}

// -----

// CHECK-LABEL: func.func @weights_that_would_leave_the_cache
// CHECK-NOT: loop.stage
func.func @weights_that_would_leave_the_cache(%x: tensor<512x1024xf32>, %first: tensor<2x1024x16xf32>, %second: tensor<1x32x16xf32>) -> tensor<512x16xf32> {
  %0 = "loop.matmul"(%x, %first) {accumulate = f32, columns = 32, packing = "plain"} : (tensor<512x1024xf32>, tensor<2x1024x16xf32>) -> tensor<512x32xf32>
  %1 = "loop.matmul"(%0, %second) {accumulate = f32, columns = 16, packing = "plain"} : (tensor<512x32xf32>, tensor<1x32x16xf32>) -> tensor<512x16xf32>
  return %1 : tensor<512x16xf32>
}
