// RUN: graphkiln opt %s --split-input-file -p tf-prepare,lower-to-prim,simplify-mish,dce | filecheck %s

// CHECK-LABEL: func.func @main
// CHECK-NOT: {{prim.log1p|prim.tanh}}
// CHECK: "prim.div"
// CHECK-NOT: {{prim.log1p|prim.tanh}}
// CHECK: return
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "tf.Softplus"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "tf.Tanh"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// Its rounding would decide the floor.
// CHECK-LABEL: func.func @main
// CHECK: "prim.tanh"
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "tf.Softplus"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "tf.Tanh"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "tf.Floor"(%1) : (tensor<8xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @main
// CHECK: "prim.tanh"
func.func @main(%x: tensor<8xf64>) -> tensor<8xf64> {
  %0 = "tf.Softplus"(%x) : (tensor<8xf64>) -> tensor<8xf64>
  %1 = "tf.Tanh"(%0) : (tensor<8xf64>) -> tensor<8xf64>
  return %1 : tensor<8xf64>
}
