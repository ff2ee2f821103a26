// RUN: graphkiln opt %s -p resolve-handles --verify-each --split-input-file | filecheck %s

// CHECK-LABEL: func.func @into_a_loop
// CHECK-NEXT: %0 = "tf.While"(%arg0) <{body = @body_1, cond = @cond_1}>
// CHECK-LABEL: func.func private @body_1(%arg0: tensor<*xi1>) -> tensor<*xi1>
// CHECK-NEXT: %0 = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// CHECK-NEXT: %1 = "tf.ReadVariableOp"(%0)
// CHECK-NEXT: return %1 :
func.func @into_a_loop(%go: tensor<*xi1>) -> tensor<*xi1> {
  %v = "tf.VarHandleOp"() <{dtype = i1, shape = #tf_type.shape<>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %0:2 = "tf.While"(%v, %go) <{body = @body, cond = @cond}> : (tensor<!tf_type.resource>, tensor<*xi1>) -> (tensor<!tf_type.resource>, tensor<*xi1>)
  return %0#1 : tensor<*xi1>
}
func.func private @cond(%v: tensor<!tf_type.resource>, %go: tensor<*xi1>) -> tensor<*xi1> {
  return %go : tensor<*xi1>
}
func.func private @body(%v: tensor<!tf_type.resource>, %go: tensor<*xi1>) -> (tensor<!tf_type.resource>, tensor<*xi1>) {
  %0 = "tf.Identity"(%v) : (tensor<!tf_type.resource>) -> tensor<!tf_type.resource>
  %1 = "tf.ReadVariableOp"(%0) : (tensor<!tf_type.resource>) -> tensor<*xi1>
  return %0, %1 : tensor<!tf_type.resource>, tensor<*xi1>
}

// -----

// CHECK-LABEL: func.func @handles_that_swap_stay_carried
// CHECK: "tf.While"(%0, %1)
func.func @handles_that_swap_stay_carried() {
  %v = "tf.VarHandleOp"() <{dtype = i1, shape = #tf_type.shape<>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %w = "tf.VarHandleOp"() <{dtype = i1, shape = #tf_type.shape<>, shared_name = "w"}> : () -> tensor<!tf_type.resource>
  %0:2 = "tf.While"(%v, %w) <{body = @swap, cond = @first}> : (tensor<!tf_type.resource>, tensor<!tf_type.resource>) -> (tensor<!tf_type.resource>, tensor<!tf_type.resource>)
  return
}
func.func private @first(%v: tensor<!tf_type.resource>, %w: tensor<!tf_type.resource>) -> tensor<*xi1> {
  %0 = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<*xi1>
  return %0 : tensor<*xi1>
}
func.func private @swap(%v: tensor<!tf_type.resource>, %w: tensor<!tf_type.resource>) -> (tensor<!tf_type.resource>, tensor<!tf_type.resource>) {
  return %w, %v : tensor<!tf_type.resource>, tensor<!tf_type.resource>
}

// -----

// CHECK-LABEL: func.func @a_gather_reads_first(
// CHECK-NEXT: %[[TABLE:.*]] = "tf.ReadVariableOp"(%arg0)
// CHECK-NEXT: %[[AXIS:.*]] = "tf.Const"() <{value = dense<0>
// CHECK-NEXT: %[[ROWS:.*]] = "tf.GatherV2"(%[[TABLE]], %arg1, %[[AXIS]])
// CHECK-NEXT: return %[[ROWS]] :
func.func @a_gather_reads_first(%v: tensor<!tf_type.resource>, %i: tensor<2xi32>) -> tensor<*xf32> {
  %0 = "tf.ResourceGather"(%v, %i) : (tensor<!tf_type.resource>, tensor<2xi32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @each_use_gets_its_own_handle(
// CHECK-NEXT: %[[WRITTEN:.*]] = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// CHECK-NEXT: "tf.AssignVariableOp"(%[[WRITTEN]], %arg0)
// CHECK-NEXT: %[[READ:.*]] = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// CHECK-NEXT: %[[Y:.*]] = "tf.ReadVariableOp"(%[[READ]])
// CHECK-NEXT: return %[[Y]] :
func.func @each_use_gets_its_own_handle(%x: tensor<f32>) -> tensor<f32> {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %alias = "tf.Identity"(%v) : (tensor<!tf_type.resource>) -> tensor<!tf_type.resource>
  "tf.AssignVariableOp"(%alias, %x) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
  %y = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_handle_that_is_fed_stays_an_operand(
// CHECK-NEXT: %[[Y:.*]] = "tf.If"(%arg0, %arg1)
// CHECK-NEXT: return %[[Y]] :
func.func @a_handle_that_is_fed_stays_an_operand(%p: tensor<i1>, %v: tensor<!tf_type.resource>) -> tensor<f32> {
  %y = "tf.If"(%p, %v) <{then_branch = @read, else_branch = @read}> : (tensor<i1>, tensor<!tf_type.resource>) -> tensor<f32>
  return %y : tensor<f32>
}
func.func private @read(%v: tensor<!tf_type.resource>) -> tensor<f32> {
  %x = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
  return %x : tensor<f32>
}
