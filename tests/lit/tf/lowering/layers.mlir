// RUN: graphkiln opt %s -p lower-to-prim,canonicalize,dce --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @leaky_relu_scales_what_is_not_positive(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[POSITIVE:.*]] = "prim.lt"(%[[ZERO]], %arg0)
// CHECK-NEXT: %[[ALPHA:.*]] = "prim.constant"() {value = dense<2.500000e-01>
// CHECK-NEXT: %[[SCALED:.*]] = "prim.mul"(%arg0, %[[ALPHA]])
// CHECK-NEXT: %[[Y:.*]] = "prim.select"(%[[POSITIVE]], %arg0, %[[SCALED]])
// CHECK-NEXT: return %[[Y]] :
func.func @leaky_relu_scales_what_is_not_positive(%x: tensor<f32>) -> tensor<f32> {
  %y = "tf.LeakyRelu"(%x) <{alpha = 0.25 : f32}> : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @softmax_subtracts_the_maximum_first(
// CHECK-NEXT: %[[MAX:.*]] = "prim.reduce"(%arg0) {{.*}}axes = [1]{{.*}}combine = "max
// CHECK-NEXT: %[[MAX_COLUMN:.*]] = "prim.reshape"(%[[MAX]]) {shape = [2, 1]}
// CHECK-NEXT: %[[MAXES:.*]] = "prim.broadcast"(%[[MAX_COLUMN]])
// CHECK-NEXT: %[[SHIFTED:.*]] = "prim.sub"(%arg0, %[[MAXES]])
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%[[SHIFTED]])
// CHECK-NEXT: %[[SUM:.*]] = "prim.reduce"(%[[EXP]]) {axes = [1], combine = "add"}
// CHECK-NEXT: %[[SUM_COLUMN:.*]] = "prim.reshape"(%[[SUM]]) {shape = [2, 1]}
// CHECK: %[[INVERSE:.*]] = "prim.div"(%{{[^,)]*}}, %[[SUM_COLUMN]])
// CHECK-NEXT: %[[INVERSES:.*]] = "prim.broadcast"(%[[INVERSE]])
// CHECK-NEXT: %[[Y:.*]] = "prim.mul"(%[[EXP]], %[[INVERSES]])
// CHECK-NEXT: return %[[Y]] :
func.func @softmax_subtracts_the_maximum_first(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = "tf.Softmax"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: func.func @a_channels_first_bias(
// CHECK-NEXT: %[[ALONG:.*]] = "prim.reshape"(%arg1) {{.*}} -> tensor<3x1x1xf32>
// CHECK-NEXT: %[[WIDE:.*]] = "prim.broadcast"(%[[ALONG]]) {shape = [1, 3, 3, 3]}
// CHECK-NEXT: %[[Y:.*]] = "prim.add"(%arg0, %[[WIDE]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_channels_first_bias(%x: tensor<1x3x3x3xf32>, %bias: tensor<3xf32>) -> tensor<1x3x3x3xf32> {
  %y = "tf.BiasAdd"(%x, %bias) <{data_format = "NCHW"}> : (tensor<1x3x3x3xf32>, tensor<3xf32>) -> tensor<1x3x3x3xf32>
  return %y : tensor<1x3x3x3xf32>
}

// -----

// CHECK-LABEL: func.func @a_transposed_right_side(
// CHECK-NEXT: %[[WT:.*]] = "prim.transpose"(%arg1) {perm = [1, 0]}
// CHECK-NEXT: %[[Y:.*]] = "prim.dot"(%arg0, %[[WT]]) {{.*}} -> tensor<2x4xf32>
// CHECK-NEXT: return %[[Y]] :
func.func @a_transposed_right_side(%x: tensor<2x3xf32>, %w: tensor<4x3xf32>) -> tensor<*xf32> {
  %y = "tf.MatMul"(%x, %w) <{transpose_b = true}> : (tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_batch_matmul_broadcasts_its_left_side(
// CHECK-NEXT: %[[X:.*]] = "prim.broadcast"(%arg0) {shape = [5, 2, 3]}
// CHECK-NEXT: %[[Y:.*]] = "prim.dot"(%[[X]], %arg1) {{.*}} -> tensor<5x2x4xf32>
// CHECK-NEXT: return %[[Y]] :
func.func @a_batch_matmul_broadcasts_its_left_side(%x: tensor<1x2x3xf32>, %w: tensor<5x3x4xf32>) -> tensor<*xf32> {
  %y = "tf.BatchMatMulV2"(%x, %w) : (tensor<1x2x3xf32>, tensor<5x3x4xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// A stride of 2 needs 1 more row and 2 more columns, and the odd one goes at the end.
// CHECK-LABEL: func.func @same_padding(
// CHECK-NEXT: %[[Y:.*]] = "prim.conv"(%arg0, %arg1) {dilations = [1, 1], groups = 1 : i64, low = [0, 1], size = [3, 3], strides = [2, 2]}
// CHECK-NEXT: return %[[Y]] :
func.func @same_padding(%x: tensor<1x6x5x2xf32>, %w: tensor<3x3x2x4xf32>) -> tensor<*xf32> {
  %y = "tf.Conv2D"(%x, %w) <{padding = "SAME", strides = [1, 2, 2, 1]}> : (tensor<1x6x5x2xf32>, tensor<3x3x2x4xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @channels_first_with_a_dilation(
// CHECK-NEXT: %[[NHWC:.*]] = "prim.transpose"(%arg0) {perm = [0, 2, 3, 1]}
// CHECK-NEXT: %[[CONV:.*]] = "prim.conv"(%[[NHWC]], %arg1) {dilations = [2, 1], groups = 1 : i64, low = [0, 0], size = [3, 6], strides = [1, 1]}
// CHECK-NEXT: %[[Y:.*]] = "prim.transpose"(%[[CONV]]) {perm = [0, 3, 1, 2]}
// CHECK-NEXT: return %[[Y]] :
func.func @channels_first_with_a_dilation(%x: tensor<1x2x7x8xf32>, %w: tensor<3x3x2x4xf32>) -> tensor<*xf32> {
  %y = "tf.Conv2D"(%x, %w) <{data_format = "NCHW", dilations = [1, 1, 2, 1], padding = "VALID", strides = [1, 1, 1, 1]}> : (tensor<1x2x7x8xf32>, tensor<3x3x2x4xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_depthwise_convolution_has_a_group_for_each_channel(
// CHECK-NEXT: %[[W:.*]] = "prim.reshape"(%arg1) {shape = [3, 3, 1, 8]}
// CHECK-NEXT: %[[Y:.*]] = "prim.conv"(%arg0, %[[W]]) {{.*}}groups = 2 : i64{{.*}}size = [1, 1]
// CHECK-NEXT: return %[[Y]] :
func.func @a_depthwise_convolution_has_a_group_for_each_channel(%x: tensor<1x3x3x2xf32>, %w: tensor<3x3x2x4xf32>) -> tensor<*xf32> {
  %y = "tf.DepthwiseConv2dNative"(%x, %w) <{padding = "VALID", strides = [1, 1, 1, 1]}> : (tensor<1x3x3x2xf32>, tensor<3x3x2x4xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @pooling_reduces_windows(
// CHECK-NEXT: %[[CELLS:.*]] = "prim.windows"(%arg0) {counts = [1, 2, 2, 3], dilations = [1, 1, 1, 1], strides = [1, 2, 2, 1], window = [1, 2, 2, 1]}
// CHECK-NEXT: %[[MAX:.*]] = "prim.reduce"(%[[CELLS]]) {axes = [4, 5, 6, 7], combine = "max_number"}
// CHECK: %[[Y:.*]] = "prim.max"(%[[MAX]], %{{[^,)]*}})
// CHECK-NEXT: return %[[Y]] :
func.func @pooling_reduces_windows(%x: tensor<1x4x4x3xf32>) -> tensor<*xf32> {
  %y = "tf.MaxPool"(%x) <{ksize = [1, 2, 2, 1], padding = "VALID", strides = [1, 2, 2, 1]}> : (tensor<1x4x4x3xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

func.func @channels_that_do_not_match(%x: tensor<1x3x3x3xf32>, %w: tensor<1x1x2x4xf32>) -> tensor<*xf32> {
  // expected-error@+1 {{input depth must be evenly divisible by filter depth: 3 vs 2}}
  %y = "tf.Conv2D"(%x, %w) <{padding = "VALID", strides = [1, 1, 1, 1]}> : (tensor<1x3x3x3xf32>, tensor<1x1x2x4xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
