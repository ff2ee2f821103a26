// RUN: graphkiln opt %s -p attach-derivatives --split-input-file | filecheck %s

// CHECK-LABEL: func.func @an_op_with_a_rule_is_marked(
// CHECK-NEXT: %[[RELU:.*]] = "tf.Relu"(%arg0)
// CHECK-NEXT: %[[Y:.*]] = "gk.custom_gradient"(%[[RELU]], %arg0) {{.*}}rule = "Relu"{{.*}}targets = 1 : i64
// CHECK-NEXT: %[[DX:.*]] = "gk.gradients"(%[[Y]], %arg1, %arg0, %arg0)
// CHECK-NEXT: return %[[Y]], %[[DX]] :
func.func @an_op_with_a_rule_is_marked(%x: tensor<f32>, %dy: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %y = "tf.Relu"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y, %dx : tensor<f32>, tensor<f32>
}

// -----

// CHECK-LABEL: func.func @an_op_whose_primitives_will_do_is_not(
// CHECK-NEXT: %[[Y:.*]] = "tf.Exp"(%arg0)
// CHECK-NEXT: %[[DX:.*]] = "gk.gradients"(%[[Y]], %arg1, %arg0, %arg0)
// CHECK-NEXT: return %[[DX]] :
func.func @an_op_whose_primitives_will_do_is_not(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @only_a_read_of_floats_is_watched(
// CHECK-NEXT: %[[WEIGHT:.*]] = "tf.VarHandleOp"()
// CHECK-NEXT: %[[STEP:.*]] = "tf.VarHandleOp"()
// CHECK-NEXT: %[[READ:.*]] = "tf.ReadVariableOp"(%[[WEIGHT]])
// CHECK-NEXT: %[[W:.*]] = "gk.watch"(%[[READ]]) {variable = "weight"}
// CHECK-NEXT: %[[N:.*]] = "tf.ReadVariableOp"(%[[STEP]])
// CHECK-NEXT: %[[DX:.*]] = "gk.gradients"(%[[W]], %arg0, %arg0, %arg0)
// CHECK-NEXT: return %[[DX]], %[[N]] :
func.func @only_a_read_of_floats_is_watched(%x: tensor<f32>) -> (tensor<f32>, tensor<i32>) {
  %weight = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<>, shared_name = "weight"}> : () -> tensor<!tf_type.resource>
  %step = "tf.VarHandleOp"() <{dtype = i32, shape = #tf_type.shape<>, shared_name = "step"}> : () -> tensor<!tf_type.resource>
  %w = "tf.ReadVariableOp"(%weight) : (tensor<!tf_type.resource>) -> tensor<f32>
  %n = "tf.ReadVariableOp"(%step) : (tensor<!tf_type.resource>) -> tensor<i32>
  %dx = "gk.gradients"(%w, %x, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx, %n : tensor<f32>, tensor<i32>
}

// -----

// CHECK-LABEL: func.func @nothing_is_marked_without_a_gradient(
// CHECK-NEXT: %[[V:.*]] = "tf.VarHandleOp"()
// CHECK-NEXT: %[[X:.*]] = "tf.ReadVariableOp"(%[[V]])
// CHECK-NEXT: %[[Y:.*]] = "tf.Relu"(%[[X]])
// CHECK-NEXT: return %[[Y]] :
func.func @nothing_is_marked_without_a_gradient() -> tensor<f32> {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %x = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
  %y = "tf.Relu"(%x) : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
