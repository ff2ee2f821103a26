// RUN: graphkiln opt %s -p lower-to-prim,dce --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @each_unknown_extent_is_a_symbol(
// CHECK-SAME: #gk.dims<[s0]>
// CHECK-SAME: #gk.dims<[s1]>
// CHECK-NEXT: "prim.check_dims"() {{.*}}error = "InvalidArgumentError"
// CHECK-NEXT: %[[X:.*]] = "prim.broadcast"(%arg0) {shape = [#gk.dim<[[BOTH:#d[0-9]+]]>]}
// CHECK-NEXT: %[[Y:.*]] = "prim.broadcast"(%arg1) {shape = [#gk.dim<[[BOTH]]>]}
// CHECK-NEXT: %[[SUM:.*]] = "prim.add"(%[[X]], %[[Y]])
// CHECK-NEXT: return %[[SUM]] :
func.func @each_unknown_extent_is_a_symbol(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<*xf32> {
  %0 = "tf.AddV2"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @shape_arithmetic_leaves_no_code
// CHECK-NEXT: "prim.reshape"(%arg0) {shape = [#gk.dim<s0>, 6]}
// CHECK-NEXT: return
func.func @shape_arithmetic_leaves_no_code(%x: tensor<?x2x3xf32>) -> tensor<*xf32> {
  %zero = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
  %rest = "tf.Const"() <{value = dense<-1> : tensor<i32>}> : () -> tensor<i32>
  %0 = "tf.Shape"(%x) : (tensor<?x2x3xf32>) -> tensor<*xi32>
  %1 = "tf.GatherV2"(%0, %zero, %zero) : (tensor<*xi32>, tensor<i32>, tensor<i32>) -> tensor<*xi32>
  %2 = "tf.Pack"(%1, %rest) : (tensor<*xi32>, tensor<i32>) -> tensor<*xi32>
  %3 = "tf.Reshape"(%x, %2) : (tensor<?x2x3xf32>, tensor<*xi32>) -> tensor<*xf32>
  return %3 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @unchanged_values_are_captured
// CHECK-NEXT: "prim.while"(%arg0)
// CHECK: "prim.lt"(%{{.*}}, %arg1)
// CHECK: "prim.add"(%{{.*}}, %arg1)
// CHECK-NOT: func.func
func.func @unchanged_values_are_captured(%x: tensor<f32>, %y: tensor<f32>) -> tensor<*xf32> {
  %0:2 = "tf.StatelessWhile"(%x, %y) <{body = @body, cond = @cond}> : (tensor<f32>, tensor<f32>) -> (tensor<*xf32>, tensor<*xf32>)
  return %0#0 : tensor<*xf32>
}
func.func private @cond(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xi1> {
  %0 = "tf.Less"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xi1>
  return %0 : tensor<*xi1>
}
func.func private @body(%x: tensor<*xf32>, %y: tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %0 = "tf.AddV2"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %1 = "tf.Identity"(%y) : (tensor<*xf32>) -> tensor<*xf32>
  return %0, %1 : tensor<*xf32>, tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @an_unknown_rank_outlines_the_rest(
// CHECK-NEXT: %[[Y:.*]] = "prim.host"(%arg0) {{.*}}by = ["rank"]{{.*}}callee = @specialized{{.*}}handler = "specialize"
// CHECK-NEXT: return %[[Y]] :
// CHECK: func.func private @specialized(
// CHECK-NEXT: %[[NEG:.*]] = "tf.Neg"(%arg0)
// CHECK-NEXT: %[[EXP:.*]] = "tf.Exp"(%[[NEG]])
// CHECK-NEXT: return %[[EXP]] :
func.func @an_unknown_rank_outlines_the_rest(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  %1 = "tf.Exp"(%0) : (tensor<*xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_fed_axis_outlines_one_op(
// CHECK-NEXT: %[[SUM:.*]] = "prim.host"(%arg0, %arg1) {{.*}}by = ["", "value"]
// CHECK-NEXT: %[[NEG:.*]] = "prim.neg"(%[[SUM]])
// CHECK-NEXT: return %[[NEG]] :
func.func @a_fed_axis_outlines_one_op(%x: tensor<2x3xf32>, %axis: tensor<i32>) -> tensor<*xf32> {
  %0 = "tf.Sum"(%x, %axis) : (tensor<2x3xf32>, tensor<i32>) -> tensor<*xf32>
  %1 = "tf.Neg"(%0) : (tensor<*xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @callback
// CHECK-NEXT: "prim.host"(%arg0) {{.*}}eager = true, handler = "py_func", token = "pyfunc_0"
func.func @callback(%x: tensor<f32>) -> tensor<*xf32> {
  %0 = "tf.EagerPyFunc"(%x) <{token = "pyfunc_0"}> : (tensor<f32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

func.func @extents_that_never_match(%x: tensor<2x3xf32>) -> tensor<*xf32> {
  // expected-error@+1 {{Dimensions must be equal, but are 3 and 2}}
  %0 = "tf.MatMul"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

func.func @unsupported_ops_are_listed_together(%x: tensor<f32>) -> tensor<*xf32> {
  // expected-error@+1 {{does not support: Frobnicate, Transmogrify}}
  %0 = "tf.Transmogrify"(%x) : (tensor<f32>) -> tensor<*xf32>
  %1 = "tf.Frobnicate"(%0) : (tensor<*xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}
