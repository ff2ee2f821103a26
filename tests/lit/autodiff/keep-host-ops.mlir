// RUN: graphkiln opt %s -p keep-host-ops --split-input-file | filecheck %s
// RUN: graphkiln opt %s -p keep-host-ops,lower-to-prim,raise-to-tf --split-input-file | filecheck %s --check-prefix=BACK

// CHECK-LABEL: func.func @an_op_on_strings_is_wrapped_and_pure(
// CHECK-NEXT: %[[N:.*]] = "gk.opaque"(%arg0) {op = "StringLength", options = {unit = "UTF8_CHAR"}, pure = true}
// CHECK-NEXT: return %[[N]] :
// BACK-LABEL: func.func @an_op_on_strings_is_wrapped_and_pure(
// BACK-NEXT: %[[N:.*]] = "tf.StringLength"(%arg0) <{unit = "UTF8_CHAR"}>
// BACK-NEXT: return %[[N]] :
func.func @an_op_on_strings_is_wrapped_and_pure(%text: tensor<2x!tf_type.string>) -> tensor<2xi32> {
  %n = "tf.StringLength"(%text) <{unit = "UTF8_CHAR"}> : (tensor<2x!tf_type.string>) -> tensor<2xi32>
  return %n : tensor<2xi32>
}

// -----

// CHECK-LABEL: func.func @a_write_is_wrapped_and_its_handle_is_pure(
// CHECK-NEXT: %[[V:.*]] = "gk.opaque"() {{.*}}op = "VarHandleOp"{{.*}}pure = true
// CHECK-NEXT: "gk.opaque"(%[[V]], %arg0) {{.*}}op = "AssignVariableOp"{{.*}}pure = false
// BACK-LABEL: func.func @a_write_is_wrapped_and_its_handle_is_pure(
// BACK-NEXT: %[[V:.*]] = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// BACK-NEXT: "tf.AssignVariableOp"(%[[V]], %arg0)
// BACK-NEXT: return
func.func @a_write_is_wrapped_and_its_handle_is_pure(%x: tensor<f32>) {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @numbers_and_the_shapes_of_strings_need_no_host(
// CHECK-NEXT: %[[Y:.*]] = "tf.Exp"(%arg0)
// CHECK-NEXT: %[[CHECKED:.*]] = "tf.CheckNumerics"(%[[Y]])
// CHECK-NEXT: %[[N:.*]] = "tf.Size"(%arg1)
// CHECK-NEXT: return %[[CHECKED]], %[[N]] :
func.func @numbers_and_the_shapes_of_strings_need_no_host(%x: tensor<f32>, %text: tensor<2x!tf_type.string>) -> (tensor<f32>, tensor<i32>) {
  %y = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
  %checked = "tf.CheckNumerics"(%y) <{message = "y"}> : (tensor<f32>) -> tensor<f32>
  %n = "tf.Size"(%text) : (tensor<2x!tf_type.string>) -> tensor<i32>
  return %checked, %n : tensor<f32>, tensor<i32>
}

// -----

// CHECK-LABEL: func.func @a_call_stays_and_its_body_is_wrapped(
// CHECK-NEXT: %[[Y:.*]] = "tf.StatefulPartitionedCall"(%arg0)
// CHECK-NEXT: return %[[Y]] :
// CHECK: func.func private @upper(
// CHECK-NEXT: %[[Y:.*]] = "gk.opaque"(%arg0) {{.*}}op = "StringUpper"
// CHECK-NEXT: return %[[Y]] :
func.func @a_call_stays_and_its_body_is_wrapped(%text: tensor<!tf_type.string>) -> tensor<!tf_type.string> {
  %y = "tf.StatefulPartitionedCall"(%text) <{f = @upper}> : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
  return %y : tensor<!tf_type.string>
}
func.func private @upper(%text: tensor<!tf_type.string>) -> tensor<!tf_type.string> {
  %y = "tf.StringUpper"(%text) : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
  return %y : tensor<!tf_type.string>
}
