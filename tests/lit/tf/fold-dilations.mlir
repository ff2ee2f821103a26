// RUN: graphkiln opt %s -p fold-dilations | filecheck %s
// RUN: graphkiln opt %s -p tf-to-prim | filecheck %s --check-prefix=PRIM

// CHECK-LABEL: func.func @separable(
// CHECK: "tf.DepthwiseConv2dNative"{{.*}}dilations = [1, 2, 3, 1]
// PRIM-LABEL: func.func @separable(
// PRIM-NOT: {{prim.pad|prim.transpose}}
// PRIM: "prim.conv"(%arg0, {{.*}}dilations = [2, 3], groups = 4 : i64, low = [2, 3], size = [7, 7]
// PRIM-NEXT: [[Y:%[a-z0-9]+]] = "prim.conv"
// PRIM-NEXT: return [[Y]]
func.func @separable(%x: tensor<1x7x7x4xf32>, %d: tensor<3x3x4x1xf32>, %p: tensor<1x1x4x5xf32>) -> tensor<1x7x7x5xf32> {
  %block = "tf.Const"() <{value = dense<[2, 3]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %pads = "tf.Const"() <{value = dense<[[2, 3], [3, 5]]> : tensor<2x2xi32>}> : () -> tensor<2x2xi32>
  %crops = "tf.Const"() <{value = dense<[[0, 1], [0, 2]]> : tensor<2x2xi32>}> : () -> tensor<2x2xi32>
  %0 = "tf.SpaceToBatchND"(%x, %block, %pads) : (tensor<1x7x7x4xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<6x6x5x4xf32>
  %1 = "tf.DepthwiseConv2dNative"(%0, %d) <{padding = "VALID", strides = [1, 1, 1, 1]}> : (tensor<6x6x5x4xf32>, tensor<3x3x4x1xf32>) -> tensor<6x4x3x4xf32>
  %2 = "tf.Conv2D"(%1, %p) <{padding = "VALID", strides = [1, 1, 1, 1]}> : (tensor<6x4x3x4xf32>, tensor<1x1x4x5xf32>) -> tensor<6x4x3x5xf32>
  %3 = "tf.BatchToSpaceND"(%2, %block, %crops) : (tensor<6x4x3x5xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<1x7x7x5xf32>
  return %3 : tensor<1x7x7x5xf32>
}

// PRIM-LABEL: func.func @causal_1d(
// PRIM-NOT: {{prim.pad|prim.transpose}}
// PRIM: "prim.conv"({{.*}}dilations = [1, 4], groups = 1 : i64, low = [0, 4], size = [1, 10]
// PRIM-NEXT: [[Y:%[a-z0-9]+]] = "prim.reshape"
// PRIM-NEXT: return [[Y]]
func.func @causal_1d(%x: tensor<1x10x4xf32>, %w: tensor<1x2x4x5xf32>) -> tensor<1x10x5xf32> {
  %block = "tf.Const"() <{value = dense<4> : tensor<1xi32>}> : () -> tensor<1xi32>
  %pads = "tf.Const"() <{value = dense<[[4, 2]]> : tensor<1x2xi32>}> : () -> tensor<1x2xi32>
  %crops = "tf.Const"() <{value = dense<[[0, 2]]> : tensor<1x2xi32>}> : () -> tensor<1x2xi32>
  %axis = "tf.Const"() <{value = dense<-3> : tensor<i32>}> : () -> tensor<i32>
  %0 = "tf.SpaceToBatchND"(%x, %block, %pads) : (tensor<1x10x4xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<4x4x4xf32>
  %1 = "tf.ExpandDims"(%0, %axis) : (tensor<4x4x4xf32>, tensor<i32>) -> tensor<4x1x4x4xf32>
  %2 = "tf.Conv2D"(%1, %w) <{padding = "VALID", strides = [1, 1, 1, 1]}> : (tensor<4x1x4x4xf32>, tensor<1x2x4x5xf32>) -> tensor<4x1x3x5xf32>
  %3 = "tf.Squeeze"(%2) <{squeeze_dims = [-3]}> : (tensor<4x1x3x5xf32>) -> tensor<4x3x5xf32>
  %4 = "tf.BatchToSpaceND"(%3, %block, %crops) : (tensor<4x3x5xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<1x10x5xf32>
  return %4 : tensor<1x10x5xf32>
}

// CHECK-LABEL: func.func @a_convolution_that_pads_each_block_stays(
// CHECK-NOT: dilations
// CHECK: return
func.func @a_convolution_that_pads_each_block_stays(%x: tensor<1x8x8x4xf32>, %w: tensor<3x3x4x5xf32>) -> tensor<1x8x8x5xf32> {
  %block = "tf.Const"() <{value = dense<2> : tensor<2xi32>}> : () -> tensor<2xi32>
  %none = "tf.Const"() <{value = dense<0> : tensor<2x2xi32>}> : () -> tensor<2x2xi32>
  %0 = "tf.SpaceToBatchND"(%x, %block, %none) : (tensor<1x8x8x4xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<4x4x4x4xf32>
  %1 = "tf.Conv2D"(%0, %w) <{padding = "SAME", strides = [1, 1, 1, 1]}> : (tensor<4x4x4x4xf32>, tensor<3x3x4x5xf32>) -> tensor<4x4x4x5xf32>
  %2 = "tf.BatchToSpaceND"(%1, %block, %none) : (tensor<4x4x4x5xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<1x8x8x5xf32>
  return %2 : tensor<1x8x8x5xf32>
}
