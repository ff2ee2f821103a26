// RUN: graphkiln opt %s -p infer-shapes --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @an_op_may_tell_the_rank
// CHECK-NEXT: "tf.Conv2D"{{.*}} -> tensor<?x?x?x8xf32>
// CHECK-NEXT: "tf.Shape"(%arg0){{.*}} -> tensor<?xi32>
// CHECK-NEXT: "tf.Neg"(%arg0){{.*}} -> tensor<*xf32>
func.func @an_op_may_tell_the_rank(%x: tensor<*xf32>, %w: tensor<3x3x1x8xf32>) {
  %0 = "tf.Conv2D"(%x, %w) <{padding = "SAME", strides = [1, 1, 1, 1]}> : (tensor<*xf32>, tensor<3x3x1x8xf32>) -> tensor<*xf32>
  %1 = "tf.Shape"(%x) : (tensor<*xf32>) -> tensor<*xi32>
  %2 = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @shape_tensors_are_followed
// CHECK: "tf.Fill"{{.*}} -> tensor<?x10xf32>
func.func @shape_tensors_are_followed(%x: tensor<?x5xf32>, %value: tensor<f32>) {
  %0 = "tf.Shape"(%x) : (tensor<?x5xf32>) -> tensor<*xi32>
  %1 = "tf.AddV2"(%0, %0) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi32>
  %2 = "tf.Fill"(%1, %value) : (tensor<*xi32>, tensor<f32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @each_call_has_its_own_result
// CHECK-NEXT: -> tensor<2x3xf32>
// CHECK-NEXT: -> tensor<4x3xf32>
// CHECK: func.func private @negate(%arg0: tensor<?x3xf32>) -> tensor<?x3xf32>
func.func @each_call_has_its_own_result(%x: tensor<2x3xf32>, %y: tensor<4x3xf32>) {
  %0 = "tf.PartitionedCall"(%x) <{f = @negate}> : (tensor<2x3xf32>) -> tensor<*xf32>
  %1 = "tf.PartitionedCall"(%y) <{f = @negate}> : (tensor<4x3xf32>) -> tensor<*xf32>
  return
}
func.func private @negate(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// An op that we do not know may call the function with anything.
// CHECK-LABEL: func.func @an_unknown_caller
// CHECK: "tf.Mystery"{{.*}} -> tensor<7xf32>
// CHECK: func.func private @same(%arg0: tensor<*xf32>)
func.func @an_unknown_caller(%x: tensor<2xf32>) {
  %0 = "tf.PartitionedCall"(%x) <{f = @same}> : (tensor<2xf32>) -> tensor<*xf32>
  %1 = "tf.Mystery"(%x) {f = @same} : (tensor<2xf32>) -> tensor<7xf32>
  return
}
func.func private @same(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_loop_reaches_a_fixed_point
// CHECK-NEXT: "tf.While"{{.*}} -> (tensor<?x3xf32>, tensor<i1>)
func.func @a_loop_reaches_a_fixed_point(%x: tensor<2x3xf32>, %p: tensor<i1>) {
  %0:2 = "tf.While"(%x, %p) <{body = @grow, cond = @go_on}> : (tensor<2x3xf32>, tensor<i1>) -> (tensor<*xf32>, tensor<*xi1>)
  return
}
func.func private @go_on(%x: tensor<*xf32>, %p: tensor<*xi1>) -> tensor<*xi1> {
  return %p : tensor<*xi1>
}
func.func private @grow(%x: tensor<*xf32>, %p: tensor<*xi1>) -> (tensor<*xf32>, tensor<*xi1>) {
  %axis = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
  %0 = "tf.ConcatV2"(%x, %x, %axis) : (tensor<*xf32>, tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
  return %0, %p : tensor<*xf32>, tensor<*xi1>
}

// -----

// CHECK-LABEL: func.func @so_does_a_cycle_in_a_graph
// CHECK: "tf.Merge"{{.*}} -> (tensor<?x3xf32>, tensor<i32>)
// CHECK: "tf.Exit"{{.*}} -> tensor<?x3xf32>
func.func @so_does_a_cycle_in_a_graph(%x: tensor<2x3xf32>, %p: tensor<i1>) -> tensor<*xf32> {
  %result = "tf.graph"() ({
    %axis = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %0 = "tf.Enter"(%x) <{frame_name = "loop"}> : (tensor<2x3xf32>) -> tensor<*xf32>
    %1:2 = "tf.Merge"(%0, %4) : (tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<*xi32>)
    %2:2 = "tf.Switch"(%1#0, %p) : (tensor<*xf32>, tensor<i1>) -> (tensor<*xf32>, tensor<*xf32>)
    %3 = "tf.ConcatV2"(%2#1, %2#1, %axis) : (tensor<*xf32>, tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
    %4 = "tf.NextIteration"(%3) : (tensor<*xf32>) -> tensor<*xf32>
    %5 = "tf.Exit"(%2#0) : (tensor<*xf32>) -> tensor<*xf32>
    "tf.fetch"(%5) : (tensor<*xf32>) -> ()
  }) : () -> tensor<*xf32>
  return %result : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_default_is_not_a_constant
// CHECK: "tf.PlaceholderWithDefault"{{.*}} -> tensor<?xf32>
func.func @a_default_is_not_a_constant(%x: tensor<2xf32>) {
  %0 = "tf.PlaceholderWithDefault"(%x) <{shape = #tf_type.shape<?>}> : (tensor<2xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @clash(%x: tensor<10x11xf32>, %y: tensor<10x10xf32>) {
  // expected-error@+1 {{Dimensions must be equal, but are 11 and 10}}
  %0 = "tf.Add"(%x, %y) : (tensor<10x11xf32>, tensor<10x10xf32>) -> tensor<*xf32>
  return
}
