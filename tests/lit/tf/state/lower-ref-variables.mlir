// RUN: graphkiln opt %s -p lower-ref-variables --verify-each --split-input-file --verify-diagnostics | filecheck %s

// The Identity comes before the update, but shares the variable's buffer.
// CHECK-LABEL: func.func @a_reference_is_read_where_it_is_used
// CHECK-NEXT: %0 = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// CHECK-NEXT: "tf.AssignAddVariableOp"(%0, %arg0)
// CHECK-NEXT: %1 = "tf.ReadVariableOp"(%0)
// CHECK-NEXT: %2 = "tf.Neg"(%1)
// CHECK-NEXT: %3 = "tf.ReadVariableOp"(%0)
// CHECK-NEXT: return %2, %3
func.func @a_reference_is_read_where_it_is_used(%x: tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %v = "tf.VariableV2"() <{shape = #tf_type.shape<2>}> : () -> tensor<*xf32> loc("v")
  %read = "tf.Identity"(%v) : (tensor<*xf32>) -> tensor<*xf32>
  %sum = "tf.AssignAdd"(%v, %x) : (tensor<*xf32>, tensor<2xf32>) -> tensor<*xf32>
  %0 = "tf.Neg"(%read) : (tensor<*xf32>) -> tensor<*xf32>
  return %0, %sum : tensor<*xf32>, tensor<*xf32>
}

// -----

func.func @no_twin() -> tensor<*xf32> {
  %v = "tf.VariableV2"() <{shape = #tf_type.shape<2>}> : () -> tensor<*xf32> loc("v")
  // expected-error@+1 {{DebugGradientRefIdentity on a reference variable is not supported}}
  %0 = "tf.DebugGradientRefIdentity"(%v) : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @assign_gives_the_reference_back(
// CHECK-NEXT: %[[V:.*]] = "tf.VarHandleOp"() {{.*}}shape = #tf_type.shape<2>{{.*}}shared_name = "shared"
// CHECK-NEXT: "tf.AssignVariableOp"(%[[V]], %arg0) {{.*}}validate_shape = true
// CHECK-NEXT: %[[READY:.*]] = "tf.VarIsInitializedOp"(%[[V]])
// CHECK-NEXT: return %[[READY]] :
func.func @assign_gives_the_reference_back(%x: tensor<2xf32>) -> tensor<i1> {
  %v = "tf.VariableV2"() <{shape = #tf_type.shape<2>, shared_name = "shared"}> : () -> tensor<*xf32> loc("v")
  %assigned = "tf.Assign"(%v, %x) : (tensor<*xf32>, tensor<2xf32>) -> tensor<*xf32>
  %ready = "tf.IsVariableInitialized"(%assigned) : (tensor<*xf32>) -> tensor<i1>
  return %ready : tensor<i1>
}

// -----

// CHECK-LABEL: func.func @an_optimizer_takes_its_resource_twin(
// CHECK-NEXT: %[[V:.*]] = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// CHECK-NEXT: %[[G:.*]] = "tf.VarHandleOp"() {{.*}}shared_name = "g"
// CHECK-NEXT: %[[GRADIENT:.*]] = "tf.ReadVariableOp"(%[[G]])
// CHECK-NEXT: "tf.ResourceApplyGradientDescent"(%[[V]], %arg0, %[[GRADIENT]])
// CHECK-NEXT: return
func.func @an_optimizer_takes_its_resource_twin(%rate: tensor<f32>) {
  %v = "tf.VariableV2"() <{shape = #tf_type.shape<2>}> : () -> tensor<*xf32> loc("v")
  %g = "tf.VariableV2"() <{shape = #tf_type.shape<2>}> : () -> tensor<*xf32> loc("g")
  %new = "tf.ApplyGradientDescent"(%v, %rate, %g) : (tensor<*xf32>, tensor<f32>, tensor<*xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @a_resource_variable_is_left_alone(
// CHECK-NEXT: %[[V:.*]] = "tf.VarHandleOp"()
// CHECK-NEXT: %[[ALIAS:.*]] = "tf.Identity"(%[[V]])
// CHECK-NEXT: %[[X:.*]] = "tf.ReadVariableOp"(%[[ALIAS]])
// CHECK-NEXT: return %[[X]] :
func.func @a_resource_variable_is_left_alone() -> tensor<2xf32> {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %alias = "tf.Identity"(%v) : (tensor<!tf_type.resource>) -> tensor<!tf_type.resource>
  %x = "tf.ReadVariableOp"(%alias) : (tensor<!tf_type.resource>) -> tensor<2xf32>
  return %x : tensor<2xf32>
}
