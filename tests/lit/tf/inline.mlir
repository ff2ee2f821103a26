// RUN: graphkiln opt %s -p inline --split-input-file --verify-diagnostics --locations | filecheck %s

// CHECK-LABEL: func.func @nested_calls
// CHECK-NEXT: %0 = "tf.Neg"(%arg0) {{.*}} loc(fused["Neg:", "outer/inner/neg"])
// CHECK-NEXT: return %0, %arg0
// CHECK-NOT: func.func
func.func @nested_calls(%x: tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %0:2 = "tf.StatefulPartitionedCall"(%x) <{f = @f}> : (tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) loc("outer")
  return %0#0, %0#1 : tensor<*xf32>, tensor<*xf32>
}
func.func private @f(%x: tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %0 = "tf.LegacyCall"(%x) <{f = @g}> : (tensor<*xf32>) -> tensor<*xf32> loc("inner")
  return %0, %x : tensor<*xf32>, tensor<*xf32>
}
func.func private @g(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Neg:", "neg"])
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @recursion_stays
// CHECK-NEXT: "tf.PartitionedCall"(%arg0) <{f = @forever}>
// CHECK: func.func private @forever
func.func @recursion_stays(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tf.PartitionedCall"(%x) <{f = @forever}> : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
func.func private @forever(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tf.PartitionedCall"(%x) <{f = @forever}> : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @branches_are_not_calls(
// CHECK-NEXT: %[[V0:.*]] = "tf.If"(%arg0, %arg0)
// CHECK-NEXT: return %[[V0]] :
// CHECK: func.func private @same(
func.func @branches_are_not_calls(%p: tensor<i1>) -> tensor<i1> {
  %0 = "tf.If"(%p, %p) <{else_branch = @same, then_branch = @same}> : (tensor<i1>, tensor<i1>) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func private @same(%p: tensor<i1>) -> tensor<i1> {
  return %p : tensor<i1>
}

// -----

func.func @wrong_arguments(%x: tensor<f32>) -> tensor<f32> {
  // expected-error@+1 {{the function f takes (float), but its call has (float, float)}}
  %0 = "tf.PartitionedCall"(%x, %x) <{f = @f}> : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
func.func private @f(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @each_call_gets_its_own_copy(
// CHECK-NEXT: %[[A:.*]] = "tf.Sub"(%arg0, %arg1)
// CHECK-NEXT: %[[B:.*]] = "tf.Sub"(%arg1, %[[A]])
// CHECK-NEXT: return %[[B]] :
// CHECK-NOT: func.func
func.func @each_call_gets_its_own_copy(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %a = "tf.PartitionedCall"(%x, %y) <{f = @minus}> : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %b = "tf.PartitionedCall"(%y, %a) <{f = @minus}> : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %b : tensor<f32>
}
func.func private @minus(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %z = "tf.Sub"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// -----

// Its control edges would be lost.
// CHECK-LABEL: func.func @a_function_that_is_still_a_graph_stays(
// CHECK-NEXT: %[[Y:.*]] = "tf.PartitionedCall"(%arg0)
// CHECK-NEXT: return %[[Y]] :
// CHECK: func.func private @unflattened(
func.func @a_function_that_is_still_a_graph_stays(%x: tensor<f32>) -> tensor<f32> {
  %y = "tf.PartitionedCall"(%x) <{f = @unflattened}> : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
func.func private @unflattened(%x: tensor<f32>) -> tensor<f32> {
  %y = "tf.graph"() ({
    "tf.fetch"(%x) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %y : tensor<f32>
}
