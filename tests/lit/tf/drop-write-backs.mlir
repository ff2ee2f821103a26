// RUN: graphkiln opt %s -p drop-write-backs | filecheck %s

// A callback may have written in between. The case that fires needs jaxlib, and is in test_stablehlo.py.
// CHECK-LABEL: func.func @restored_by_hand
// CHECK: tf.AssignVariableOp
func.func @restored_by_hand() {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %0 = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
  "tf.AssignVariableOp"(%v, %0) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
  return
}
