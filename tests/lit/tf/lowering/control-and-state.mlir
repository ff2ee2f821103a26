// RUN: graphkiln opt %s -p lower-to-prim,dce --split-input-file | filecheck %s

// False is 0, so the else branch comes first.
// CHECK-LABEL: func.func @an_if_is_a_case(
// CHECK-NEXT: %[[INDEX:.*]] = "prim.cast"(%arg0) {dtype = i32}
// CHECK-NEXT: %[[Y:.*]] = "prim.case"(%[[INDEX]])
// CHECK-NEXT: %[[NEG:.*]] = "prim.neg"(%arg1)
// CHECK-NEXT: "prim.yield"(%[[NEG]])
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg1)
// CHECK-NEXT: "prim.yield"(%[[EXP]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[Y]] :
// CHECK-NOT: func.func
func.func @an_if_is_a_case(%p: tensor<i1>, %x: tensor<f32>) -> tensor<*xf32> {
  %y = "tf.If"(%p, %x) <{then_branch = @grow, else_branch = @negate}> : (tensor<i1>, tensor<f32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
func.func private @grow(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = "tf.Exp"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
func.func private @negate(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_constant_condition_lowers_one_branch(
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg0)
// CHECK-NEXT: return %[[EXP]] :
func.func @a_constant_condition_lowers_one_branch(%x: tensor<f32>) -> tensor<*xf32> {
  %yes = "tf.Const"() <{value = dense<true> : tensor<i1>}> : () -> tensor<i1>
  %y = "tf.If"(%yes, %x) <{then_branch = @grow, else_branch = @same}> : (tensor<i1>, tensor<f32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
func.func private @grow(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = "tf.Exp"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
func.func private @same(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @an_assert_is_a_check(
// CHECK-NEXT: "prim.check"(%arg0) {error = "InvalidArgumentError", message = ["assertion failed:{{.*}}too big
// CHECK-NEXT: return
func.func @an_assert_is_a_check(%p: tensor<i1>) {
  %text = "tf.Const"() <{value = dense<"too big"> : tensor<!tf_type.string>}> : () -> tensor<!tf_type.string>
  "tf.Assert"(%p, %text) : (tensor<i1>, tensor<!tf_type.string>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @an_item_of_a_list_of_rows_is_a_slice(
// CHECK-NEXT: %[[ROW:.*]] = "prim.slice"(%arg0) {shape = [1, 3], start = [2, 0], step = [1, 1]}
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%[[ROW]]) {shape = [3]}
// CHECK-NEXT: return %[[Y]] :
func.func @an_item_of_a_list_of_rows_is_a_slice(%x: tensor<4x3xf32>) -> tensor<*xf32> {
  %shape = "tf.Const"() <{value = dense<3> : tensor<1xi32>}> : () -> tensor<1xi32>
  %index = "tf.Const"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
  %items = "tf.TensorListFromTensor"(%x, %shape) : (tensor<4x3xf32>, tensor<1xi32>) -> tensor<!tf_type.variant>
  %y = "tf.TensorListGetItem"(%items, %index, %shape) : (tensor<!tf_type.variant>, tensor<i32>, tensor<1xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_variable_is_on_the_host_and_its_arithmetic_is_not(
// CHECK-NEXT: %[[OLD:.*]] = "prim.host"() {{.*}}handler = "read_variable"
// CHECK-NEXT: %[[NEW:.*]] = "prim.mul"(%[[OLD]], %arg0)
// CHECK-NEXT: "prim.host"(%[[NEW]]) {{.*}}handler = "assign_variable"
// CHECK-NEXT: return
func.func @a_variable_is_on_the_host_and_its_arithmetic_is_not(%x: tensor<2xf32>) {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %old = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<*xf32>
  %new = "tf.Mul"(%old, %x) : (tensor<*xf32>, tensor<2xf32>) -> tensor<*xf32>
  "tf.AssignVariableOp"(%v, %new) : (tensor<!tf_type.resource>, tensor<*xf32>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @a_local_variable_is_only_a_value(
// CHECK-NEXT: %[[Y:.*]] = "prim.add"(%arg0, %arg0)
// CHECK-NEXT: return %[[Y]] :
func.func @a_local_variable_is_only_a_value(%x: tensor<2xf32>) -> tensor<*xf32> {
  %v = "tf.VarHandleOp"() {dtype = f32, gk.local = true, shape = #tf_type.shape<2>, shared_name = "v"} : () -> tensor<!tf_type.resource>
  "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<2xf32>) -> ()
  "tf.AssignAddVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<2xf32>) -> ()
  %y = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @strings_go_to_the_host(
// CHECK-NEXT: %[[Y:.*]] = "prim.host"(%arg0) {{.*}}handler = "strings.change_case"{{.*}}upper = true
// CHECK-NEXT: return %[[Y]] :
func.func @strings_go_to_the_host(%text: tensor<2x!tf_type.string>) -> tensor<2x!tf_type.string> {
  %y = "tf.StringUpper"(%text) : (tensor<2x!tf_type.string>) -> tensor<2x!tf_type.string>
  return %y : tensor<2x!tf_type.string>
}
