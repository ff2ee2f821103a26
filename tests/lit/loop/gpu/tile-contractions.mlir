// RUN: graphkiln opt %s --split-input-file -p tile-contractions,fuse | filecheck %s

// CHECK-LABEL: func.func @a_convolution_reads_its_windows_in_place
// CHECK-NEXT: [[K:%[a-z0-9]+]] = "loop.kernel"(%arg0, %arg1)
// CHECK: [[PADDED:%[a-z0-9]+]] = "prim.pad"
// CHECK-NEXT: [[WINDOWS:%[a-z0-9]+]] = "prim.windows"([[PADDED]])
// CHECK-NEXT: [[ROWS:%[a-z0-9]+]] = "prim.reshape"([[WINDOWS]])
// CHECK: [[Y:%[a-z0-9]+]] = "loop.tiled_dot"([[ROWS]], {{.*}}{accumulate = f32, dtype = f16} : (tensor<1x8x8x36xf16>, tensor<36x16xf16>)
// CHECK-NEXT: "prim.tanh"([[Y]])
// CHECK: return [[K]]
func.func @a_convolution_reads_its_windows_in_place(%arg0: tensor<1x8x8x4xf16>, %arg1: tensor<3x3x4x16xf16>) -> tensor<1x8x8x16xf16> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1, low = [1, 1], size = [8, 8], strides = [1, 1]} : (tensor<1x8x8x4xf16>, tensor<3x3x4x16xf16>) -> tensor<1x8x8x16xf16>
  %1 = "prim.tanh"(%0) : (tensor<1x8x8x16xf16>) -> tensor<1x8x8x16xf16>
  return %1 : tensor<1x8x8x16xf16>
}

// -----

// CHECK-LABEL: func.func @a_product_is_one_kernel
// CHECK-NEXT: [[K:%[a-z0-9]+]] = "loop.kernel"(%arg0, %arg1)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: "loop.tiled_dot"(%arg2, %arg3) {accumulate = f32, dtype = f32}
// CHECK: return [[K]]
func.func @a_product_is_one_kernel(%arg0: tensor<1024x1024xf32>, %arg1: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<1024x1024xf32>, tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %0 : tensor<1024x1024xf32>
}

// -----

// CHECK-LABEL: func.func @one_row_is_a_reduction
// CHECK-NOT: "loop.tiled_dot"
// CHECK: [[TERMS:%[a-z0-9]+]] = "prim.mul"{{.*}}-> tensor<1x8x64xf32>
// CHECK-NEXT: "prim.reduce"([[TERMS]]) {axes = [2], combine = "add"}
func.func @one_row_is_a_reduction(%arg0: tensor<1x64xf32>, %arg1: tensor<64x8xf32>) -> tensor<1x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
  return %0 : tensor<1x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_depthwise_convolution_is_a_reduction
// CHECK-NOT: "loop.tiled_dot"
// CHECK: "prim.reduce"{{.*}}(tensor<1x9x8x1x3x1xf32>) -> tensor<1x9x8x1xf32>
func.func @a_depthwise_convolution_is_a_reduction(%arg0: tensor<1x9x8xf32>, %arg1: tensor<3x1x8xf32>) -> tensor<1x9x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 8, low = [1], size = [9], strides = [1]} : (tensor<1x9x8xf32>, tensor<3x1x8xf32>) -> tensor<1x9x8xf32>
  return %0 : tensor<1x9x8xf32>
}

// -----

// CHECK-LABEL: func.func @groups_are_a_batch_of_products
// CHECK: "loop.tiled_dot"{{.*}}(tensor<2x9x12xf32>, tensor<2x12x8xf32>) -> tensor<2x9x8xf32>
func.func @groups_are_a_batch_of_products(%arg0: tensor<1x9x8xf32>, %arg1: tensor<3x4x16xf32>) -> tensor<1x9x16xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 2, low = [1], size = [9], strides = [1]} : (tensor<1x9x8xf32>, tensor<3x4x16xf32>) -> tensor<1x9x16xf32>
  return %0 : tensor<1x9x16xf32>
}

// -----

// CHECK-LABEL: func.func @a_very_long_sum_is_padded_to_blocks
// CHECK: "loop.tiled_dot"{{.*}}(tensor<25x8x4096xf32>, tensor<25x4096x8xf32>) -> tensor<25x8x8xf32>
// CHECK: "prim.reduce"
func.func @a_very_long_sum_is_padded_to_blocks(%arg0: tensor<8x100003xf32>, %arg1: tensor<100003x8xf32>) -> tensor<8x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<8x100003xf32>, tensor<100003x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: func.func @constant_bytes_are_stored_along_the_sum
// CHECK: "prim.constant"{{.*}}{{\[\[}}1, 4, 7, 10], [2, 5, 8, 11], [3, 6, 9, 12]]
// CHECK: [[W:%[a-z0-9]+]] = "prim.transpose"
// CHECK-NEXT: "loop.tiled_dot"({{.*}}, [[W]]) {accumulate = i32, dtype = i32} : (tensor<8x4xui8>, tensor<4x3xi8>)
func.func @constant_bytes_are_stored_along_the_sum(%arg0: tensor<8x4xui8>) -> tensor<8x3xi32> {
  %w = "prim.constant"() {value = dense<[[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]]> : tensor<4x3xi8>} : () -> tensor<4x3xi8>
  %0 = "prim.dot"(%arg0, %w) {accumulate = i32} : (tensor<8x4xui8>, tensor<4x3xi8>) -> tensor<8x3xi32>
  return %0 : tensor<8x3xi32>
}

// -----

// CHECK-LABEL: func.func @a_thin_product_widens_its_weights_in_the_kernel
// CHECK: "prim.constant"{{.*}} -> tensor<1x3x2xi8>
// CHECK: "loop.kernel"
// CHECK: "prim.cast"{{.*}}(tensor<1x3x2xi8>) -> tensor<1x3x2xf32>
func.func @a_thin_product_widens_its_weights_in_the_kernel(%arg0: tensor<1x2xf32>) -> tensor<1x3xf32> {
  %w = "prim.constant"() {value = dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi8>} : () -> tensor<2x3xi8>
  %0 = "prim.dot"(%arg0, %w) {accumulate = f32} : (tensor<1x2xf32>, tensor<2x3xi8>) -> tensor<1x3xf32>
  return %0 : tensor<1x3xf32>
}

// -----

// CHECK-LABEL: func.func @integers_are_exact_without_blocks
// CHECK-NOT: "prim.pad"
// CHECK: "loop.tiled_dot"{{.*}}(tensor<8x100003xi16>, tensor<100003x8xi16>) -> tensor<8x8xi32>
func.func @integers_are_exact_without_blocks(%arg0: tensor<8x100003xi16>, %arg1: tensor<100003x8xi16>) -> tensor<8x8xi32> {
  %0 = "prim.dot"(%arg0, %arg1) {accumulate = i32} : (tensor<8x100003xi16>, tensor<100003x8xi16>) -> tensor<8x8xi32>
  return %0 : tensor<8x8xi32>
}
