// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=baseline},pack-weights' | filecheck %s

// CHECK-LABEL: func.func @constant_weights_are_packed_at_once
// CHECK-NEXT: [[W:%[a-z0-9]+]] = "prim.constant"{{.*}}[3.000000e+00, 4.000000e+00, 5.000000e+00, 0.000000e+00]]]> : tensor<1x2x4xf32>
// CHECK-NEXT: "loop.matmul"(%arg0, [[W]]) {accumulate = f32, columns = 3 : i64, packing = "plain"}
func.func @constant_weights_are_packed_at_once(%arg0: tensor<?x2xf32, #gk.dims<[s0, 2]>>) -> tensor<?x3xf32, #gk.dims<[s0, 3]>> {
  %0 = "prim.constant"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00], [3.000000e+00, 4.000000e+00, 5.000000e+00]]> : tensor<2x3xf32>} : () -> tensor<2x3xf32>
  %1 = "prim.dot"(%arg0, %0) : (tensor<?x2xf32, #gk.dims<[s0, 2]>>, tensor<2x3xf32>) -> tensor<?x3xf32, #gk.dims<[s0, 3]>>
  return %1 : tensor<?x3xf32, #gk.dims<[s0, 3]>>
}

// -----

// CHECK-LABEL: func.func @other_weights_are_packed_when_the_model_runs
// CHECK: [[CUT:%[a-z0-9]+]] = "prim.reshape"(%arg1) {shape = [5, 2, 8]}
// CHECK-NEXT: [[W:%[a-z0-9]+]] = "prim.transpose"([[CUT]]) {perm = [1, 0, 2]}
// CHECK-NEXT: "loop.matmul"(%arg0, [[W]])
func.func @other_weights_are_packed_when_the_model_runs(%arg0: tensor<3x5xf32>, %arg1: tensor<5x16xf32>) -> tensor<3x16xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<3x5xf32>, tensor<5x16xf32>) -> tensor<3x16xf32>
  return %0 : tensor<3x16xf32>
}

// -----

// CHECK-LABEL: func.func @doubles_have_panels_half_as_wide
// CHECK: "loop.matmul"{{.*}}{accumulate = f64, columns = 16 : i64, packing = "plain"} : (tensor<3x5xf64>, tensor<4x5x4xf64>)
func.func @doubles_have_panels_half_as_wide(%arg0: tensor<3x5xf64>) -> tensor<3x16xf64> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<5x16xf64>} : () -> tensor<5x16xf64>
  %1 = "prim.dot"(%arg0, %0) : (tensor<3x5xf64>, tensor<5x16xf64>) -> tensor<3x16xf64>
  return %1 : tensor<3x16xf64>
}

// -----

// CHECK-LABEL: func.func @bf16_goes_in_pairs_and_is_summed_in_f32
// Each element is 0x3F003F00, which is 0.5 twice.
// CHECK-NEXT: [[W:%[a-z0-9]+]] = "prim.constant"() {value = dense<1056980736> : tensor<1x3x8xui32>}
// CHECK-NEXT: [[Y:%[a-z0-9]+]] = "loop.matmul"(%arg0, [[W]]) {accumulate = f32, columns = 8 : i64, packing = "bf16x2"}
// CHECK-NEXT: "prim.cast"([[Y]]) {dtype = bf16}
func.func @bf16_goes_in_pairs_and_is_summed_in_f32(%arg0: tensor<3x6xbf16>) -> tensor<3x8xbf16> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<6x8xbf16>} : () -> tensor<6x8xbf16>
  %1 = "prim.dot"(%arg0, %0) : (tensor<3x6xbf16>, tensor<6x8xbf16>) -> tensor<3x8xbf16>
  return %1 : tensor<3x8xbf16>
}

// -----

// CHECK-LABEL: func.func @an_odd_depth_of_bf16_is_padded
// CHECK: [[X:%[a-z0-9]+]] = "prim.pad"(%arg0{{.*}}-> tensor<3x6xbf16>
// CHECK: "loop.matmul"([[X]], {{.*}}tensor<1x3x8xui32>)
func.func @an_odd_depth_of_bf16_is_padded(%arg0: tensor<3x5xbf16>) -> tensor<3x8xbf16> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<5x8xbf16>} : () -> tensor<5x8xbf16>
  %1 = "prim.dot"(%arg0, %0) : (tensor<3x5xbf16>, tensor<5x8xbf16>) -> tensor<3x8xbf16>
  return %1 : tensor<3x8xbf16>
}

// -----

// CHECK-LABEL: func.func @f16_is_widened_first
// CHECK: [[X:%[a-z0-9]+]] = "prim.cast"(%arg0) {dtype = f32}
// CHECK: [[Y:%[a-z0-9]+]] = "loop.matmul"([[X]], {{.*}}packing = "plain"}
// CHECK-NEXT: "prim.cast"([[Y]]) {dtype = f16}
func.func @f16_is_widened_first(%arg0: tensor<3x6xf16>) -> tensor<3x8xf16> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<6x8xf16>} : () -> tensor<6x8xf16>
  %1 = "prim.dot"(%arg0, %0) : (tensor<3x6xf16>, tensor<6x8xf16>) -> tensor<3x8xf16>
  return %1 : tensor<3x8xf16>
}

// -----

// CHECK-LABEL: func.func @integers_are_not_packed
// CHECK-NOT: "loop.
// CHECK: [[TERMS:%[a-z0-9]+]] = "prim.mul"{{.*}}-> tensor<3x16x5xi32>
// CHECK-NEXT: [[SUM:%[a-z0-9]+]] = "prim.reduce"([[TERMS]]) {axes = [2], combine = "add"}
// CHECK-NEXT: return [[SUM]]
func.func @integers_are_not_packed(%arg0: tensor<3x5xi32>, %arg1: tensor<5x16xi32>) -> tensor<3x16xi32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<3x5xi32>, tensor<5x16xi32>) -> tensor<3x16xi32>
  return %0 : tensor<3x16xi32>
}

// -----

// CHECK-LABEL: func.func @a_long_product_with_one_column_is_a_reduction
// CHECK-NOT: "loop.
// CHECK: "prim.reduce"{{.*}}(tensor<3x1x64xf32>) -> tensor<3x1xf32>
func.func @a_long_product_with_one_column_is_a_reduction(%arg0: tensor<3x64xf32>, %arg1: tensor<64x1xf32>) -> tensor<3x1xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<3x64xf32>, tensor<64x1xf32>) -> tensor<3x1xf32>
  return %0 : tensor<3x1xf32>
}

// -----

// CHECK-LABEL: func.func @a_short_one_is_packed
// CHECK: "loop.matmul"(%arg0, {{.*}}columns = 1 {{.*}}packing = "f32x2"{{.*}}tensor<1x24x2xui64>)
func.func @a_short_one_is_packed(%arg0: tensor<3x48xf32>) -> tensor<3x1xf32> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<48x1xf32>} : () -> tensor<48x1xf32>
  %1 = "prim.dot"(%arg0, %0) : (tensor<3x48xf32>, tensor<48x1xf32>) -> tensor<3x1xf32>
  return %1 : tensor<3x1xf32>
}

// -----

// CHECK-LABEL: func.func @a_product_with_no_terms_is_zeros
// CHECK-NEXT: dense<0.000000e+00>
// CHECK-NOT: %arg
// CHECK: return
func.func @a_product_with_no_terms_is_zeros(%arg0: tensor<3x0xf32>, %arg1: tensor<0x8xf32>) -> tensor<3x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<3x0xf32>, tensor<0x8xf32>) -> tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_window_of_one_is_a_matmul
// CHECK: [[Y:%[a-z0-9]+]] = "loop.matmul"(%arg0, {{.*}}(tensor<1x4x4x8xf32>, tensor<1x8x8xf32>) -> tensor<1x4x4x8xf32>
// CHECK-NEXT: return [[Y]]
func.func @a_window_of_one_is_a_matmul(%arg0: tensor<1x4x4x8xf32>, %arg1: tensor<1x1x8x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [0, 0], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x8xf32>, tensor<1x1x8x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @few_channels_are_padded_first
// CHECK: [[LINES:%[a-z0-9]+]] = "prim.pad"{{.*}}low = [0, 1, 3]{{.*}}-> tensor<1x6x18xf32>
// CHECK-NEXT: [[X:%[a-z0-9]+]] = "prim.reshape"([[LINES]]) {shape = [1, 6, 6, 3]}
// CHECK: "loop.conv"([[X]], {{.*}}low = [0, 0]
func.func @few_channels_are_padded_first(%arg0: tensor<1x4x4x3xf32>, %arg1: tensor<3x3x3x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x3xf32>, tensor<3x3x3x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @many_channels_are_not
// CHECK-NOT: "prim.pad"
// CHECK: "loop.conv"(%arg0, {{.*}}low = [1, 1]{{.*}}window = [2, 2]}{{.*}}tensor<1x1x64x8xf32>)
func.func @many_channels_are_not(%arg0: tensor<1x4x4x16xf32>, %arg1: tensor<2x2x16x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x16xf32>, tensor<2x2x16x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @each_group_has_its_own_panels
// CHECK: "loop.conv"(%arg0, {{.*}}columns = 8 {{.*}}tensor<2x1x6x8xf32>) -> tensor<1x8x16xf32>
func.func @each_group_has_its_own_panels(%arg0: tensor<1x8x4xf32>, %arg1: tensor<3x2x16xf32>) -> tensor<1x8x16xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 2, low = [1], size = [8], strides = [1]} : (tensor<1x8x4xf32>, tensor<3x2x16xf32>) -> tensor<1x8x16xf32>
  return %0 : tensor<1x8x16xf32>
}

// -----

// CHECK-LABEL: func.func @a_small_image_skips_its_padding
// CHECK: "loop.conv"(%arg0, {{.*}}skips_padding = true
func.func @a_small_image_skips_its_padding(%arg0: tensor<1x4x16xf32>) -> tensor<1x4x8xf32> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<5x16x8xf32>} : () -> tensor<5x16x8xf32>
  %1 = "prim.conv"(%arg0, %0) {dilations = [1], groups = 1, low = [2], size = [4], strides = [1]} : (tensor<1x4x16xf32>, tensor<5x16x8xf32>) -> tensor<1x4x8xf32>
  return %1 : tensor<1x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_large_image_has_too_little_to_skip
// CHECK: "loop.conv"(%arg0, {{.*}}size = [64], strides
func.func @a_large_image_has_too_little_to_skip(%arg0: tensor<1x64x16xf32>) -> tensor<1x64x8xf32> {
  %0 = "prim.constant"() {value = dense<5.000000e-01> : tensor<5x16x8xf32>} : () -> tensor<5x16x8xf32>
  %1 = "prim.conv"(%arg0, %0) {dilations = [1], groups = 1, low = [2], size = [64], strides = [1]} : (tensor<1x64x16xf32>, tensor<5x16x8xf32>) -> tensor<1x64x8xf32>
  return %1 : tensor<1x64x8xf32>
}

// -----

// CHECK-LABEL: func.func @padding_times_infinity_is_not_skipped
// CHECK: "loop.conv"(%arg0, {{.*}}size = [4], strides
func.func @padding_times_infinity_is_not_skipped(%arg0: tensor<1x4x16xf32>) -> tensor<1x4x8xf32> {
  %0 = "prim.constant"() {value = dense<0x7F800000> : tensor<5x16x8xf32>} : () -> tensor<5x16x8xf32>
  %1 = "prim.conv"(%arg0, %0) {dilations = [1], groups = 1, low = [2], size = [4], strides = [1]} : (tensor<1x4x16xf32>, tensor<5x16x8xf32>) -> tensor<1x4x8xf32>
  return %1 : tensor<1x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @nor_is_padding_times_a_filter_that_is_fed
// CHECK: "loop.conv"(%arg0, {{.*}}size = [4], strides
func.func @nor_is_padding_times_a_filter_that_is_fed(%arg0: tensor<1x4x16xf32>, %arg1: tensor<5x16x8xf32>) -> tensor<1x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 1, low = [2], size = [4], strides = [1]} : (tensor<1x4x16xf32>, tensor<5x16x8xf32>) -> tensor<1x4x8xf32>
  return %0 : tensor<1x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_small_3x3_filter_is_one_winograd_kernel
// CHECK: [[Y:%[a-z0-9]+]] = "loop.winograd_conv"(%arg0, {{.*}}tile = 4 {{.*}}tensor<1x4x288x8xf32>, tensor<36x4x32x8xf32>)
// CHECK-NEXT: return [[Y]]
func.func @a_small_3x3_filter_is_one_winograd_kernel(%arg0: tensor<64x4x4x32xf32>, %arg1: tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  return %0 : tensor<64x4x4x32xf32>
}

// -----

// CHECK-LABEL: func.func @a_large_one_is_a_matmul_between_transforms
// CHECK: [[PATCHES:%[a-z0-9]+]] = "loop.winograd_input"(%arg0){{.*}}tile = 4 {{.*}}-> tensor<64x36x256xf32>
// CHECK-NEXT: [[POINTS:%[a-z0-9]+]] = "prim.transpose"([[PATCHES]]) {perm = [1, 0, 2]}
// CHECK: [[M:%[a-z0-9]+]] = "loop.matmul"([[POINTS]], {{.*}}tensor<36x32x256x8xf32>)
// CHECK-NEXT: [[PRODUCTS:%[a-z0-9]+]] = "prim.transpose"([[M]]) {perm = [1, 0, 2]}
// CHECK-NEXT: "loop.winograd_output"(%arg0, %{{[0-9]+}}, [[PRODUCTS]])
func.func @a_large_one_is_a_matmul_between_transforms(%arg0: tensor<64x4x4x256xf32>, %arg1: tensor<3x3x256x256xf32>) -> tensor<64x4x4x256xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x256xf32>, tensor<3x3x256x256xf32>) -> tensor<64x4x4x256xf32>
  return %0 : tensor<64x4x4x256xf32>
}

// -----

// CHECK-LABEL: func.func @no_winograd_before_a_root
// CHECK-NOT: winograd_
// CHECK: [[Y:%[a-z0-9]+]] = "loop.conv"(%arg0,
// CHECK-NEXT: "prim.sqrt"([[Y]])
func.func @no_winograd_before_a_root(%arg0: tensor<64x4x4x32xf32>, %arg1: tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  %1 = "prim.sqrt"(%0) : (tensor<64x4x4x32xf32>) -> tensor<64x4x4x32xf32>
  return %1 : tensor<64x4x4x32xf32>
}

// -----

// CHECK-LABEL: func.func @no_winograd_for_a_blur
// CHECK-NOT: "loop.winograd
// CHECK: [[Y:%[a-z0-9]+]] = "loop.conv"(%arg0,
// CHECK-NEXT: return [[Y]]
func.func @no_winograd_for_a_blur(%arg0: tensor<64x4x4x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.constant"() {value = dense<3.000000e-01> : tensor<3x3x32x32xf32>} : () -> tensor<3x3x32x32xf32>
  %1 = "prim.conv"(%arg0, %0) {dilations = [1, 1], groups = 1, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<64x4x4x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  return %1 : tensor<64x4x4x32xf32>
}

// -----

// CHECK-LABEL: func.func @no_winograd_with_a_stride
// CHECK-NOT: "loop.winograd
// CHECK: "loop.conv"(%arg0, {{.*}}strides = [2, 2]
func.func @no_winograd_with_a_stride(%arg0: tensor<64x8x8x32xf32>, %arg1: tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1, low = [1, 1], size = [4, 4], strides = [2, 2]} : (tensor<64x8x8x32xf32>, tensor<3x3x32x32xf32>) -> tensor<64x4x4x32xf32>
  return %0 : tensor<64x4x4x32xf32>
}

// -----

// CHECK-LABEL: func.func @one_channel_a_group_is_depthwise
// CHECK-NEXT: [[W:%[a-z0-9]+]] = "prim.reshape"(%arg1) {shape = [3, 3, 8]}
// CHECK-NEXT: "loop.depthwise"(%arg0, [[W]]) {accumulate = f32, dilations = [1, 1], low = [1, 1], size = [4, 4]
func.func @one_channel_a_group_is_depthwise(%arg0: tensor<1x4x4x8xf32>, %arg1: tensor<3x3x1x8xf32>) -> tensor<1x4x4x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 8 : i64, low = [1, 1], size = [4, 4], strides = [1, 1]} : (tensor<1x4x4x8xf32>, tensor<3x3x1x8xf32>) -> tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_depthwise_line_is_an_image_of_one_row
// CHECK: "loop.depthwise"{{.*}}low = [0, 1], size = [1, 9]{{.*}}(tensor<2x1x9x8xf32>, tensor<1x3x8xf32>)
func.func @a_depthwise_line_is_an_image_of_one_row(%arg0: tensor<2x9x8xf32>, %arg1: tensor<3x1x8xf32>) -> tensor<2x9x8xf32> {
  %0 = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 8, low = [1], size = [9], strides = [1]} : (tensor<2x9x8xf32>, tensor<3x1x8xf32>) -> tensor<2x9x8xf32>
  return %0 : tensor<2x9x8xf32>
}
