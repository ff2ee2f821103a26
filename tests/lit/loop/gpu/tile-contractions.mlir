// RUN: graphkiln opt %s --split-input-file -p tile-contractions,fuse --verify-each | filecheck %s

// CHECK-LABEL: func.func @a_convolution_reads_its_windows_in_place
// CHECK: "loop.kernel"(%arg0, %arg1)
// CHECK: "prim.pad"
// CHECK: "prim.windows"
// CHECK: "loop.tiled_dot"{{.*}}(tensor<1x8x8x36xf16>, tensor<36x16xf16>) -> tensor<1x8x8x16xf16>
// CHECK-NEXT: "prim.tanh"
// CHECK-NOT: "loop.kernel"
// CHECK: return
func.func @a_convolution_reads_its_windows_in_place(%arg0: tensor<1x8x8x4xf16>, %arg1: tensor<3x3x4x16xf16>) -> tensor<1x8x8x16xf16> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1, low = [1, 1], size = [8, 8], strides = [1, 1]} : (tensor<1x8x8x4xf16>, tensor<3x3x4x16xf16>) -> tensor<1x8x8x16xf16>
  %1 = "prim.tanh"(%0) : (tensor<1x8x8x16xf16>) -> tensor<1x8x8x16xf16>
  return %1 : tensor<1x8x8x16xf16>
}

// -----

// CHECK-LABEL: func.func @parts_of_a_long_sum_stay_in_f32
// CHECK: "loop.tiled_dot"{{.*}}(tensor<4x8x256xf16>, tensor<4x256x8xf16>) -> tensor<4x8x8xf32>
// CHECK: "loop.kernel"
// CHECK: "prim.reduce"
// CHECK-NEXT: "prim.cast"
func.func @parts_of_a_long_sum_stay_in_f32(%arg0: tensor<8x1024xf16>, %arg1: tensor<1024x8xf16>) -> tensor<8x8xf16> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<8x1024xf16>, tensor<1024x8xf16>) -> tensor<8x8xf16>
  return %0 : tensor<8x8xf16>
}

// -----

// CHECK-LABEL: func.func @one_row_is_a_reduction
// CHECK-NOT: "loop.tiled_dot"
// CHECK: "prim.reduce"
func.func @one_row_is_a_reduction(%arg0: tensor<1x64xf32>, %arg1: tensor<64x8xf32>) -> tensor<1x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
  return %0 : tensor<1x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_very_long_sum_is_padded_to_blocks
// CHECK: "loop.tiled_dot"{{.*}}(tensor<25x8x4096xf32>, tensor<25x4096x8xf32>) -> tensor<25x8x8xf32>
// CHECK: "prim.reduce"
func.func @a_very_long_sum_is_padded_to_blocks(%arg0: tensor<8x100003xf32>, %arg1: tensor<100003x8xf32>) -> tensor<8x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<8x100003xf32>, tensor<100003x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
