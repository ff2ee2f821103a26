// RUN: graphkiln opt %s -p prune-graph --split-input-file | filecheck %s

// CHECK-LABEL: func.func @unfetched_nodes_go_even_with_effects(
// CHECK-NEXT: "tf.graph"()
// CHECK-NEXT: %[[NEG:.*]] = "tf.Neg"(%arg0)
// CHECK-NEXT: "tf.fetch"(%[[NEG]])
// CHECK-NOT: func.func
func.func @unfetched_nodes_go_even_with_effects(%x: tensor<f32>, %ok: tensor<i1>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
    %1 = "tf.LegacyCall"(%0) <{f = @unused}> : (tensor<f32>) -> tensor<f32>
    "tf.Assert"(%ok, %1) : (tensor<i1>, tensor<f32>) -> ()
    "tf.fetch"(%0) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}
func.func private @unused(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @control_edges_keep_nodes(
// CHECK-NEXT: %[[R:.*]] = "tf.graph"()
// CHECK-NEXT: %[[CHECKED:.*]] = "tf.Assert"(%arg1, %arg0)
// CHECK-NEXT: %[[V0:.*]] = "tf.Neg"(%arg0, %[[CHECKED]])
// CHECK-NEXT: "tf.fetch"(%[[V0]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[R]] :
func.func @control_edges_keep_nodes(%x: tensor<f32>, %ok: tensor<i1>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %checked = "tf.Assert"(%ok, %x) : (tensor<i1>, tensor<f32>) -> !tf_type.control
    %0 = "tf.Neg"(%x, %checked) : (tensor<f32>, !tf_type.control) -> tensor<f32>
    "tf.fetch"(%0) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @an_unused_loop_goes(
// CHECK-NEXT: "tf.graph"()
// CHECK-NEXT: "tf.fetch"(%arg0)
func.func @an_unused_loop_goes(%x: tensor<f32>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0:2 = "tf.Merge"(%x, %1) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<i32>)
    %1 = "tf.NextIteration"(%0#0) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%x) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

func.func @main(%ok: tensor<i1>) -> tensor<i1> {
  %0 = "tf.LegacyCall"(%ok) <{f = @effects_in_a_function_stay}> : (tensor<i1>) -> tensor<i1>
  return %0 : tensor<i1>
}
// CHECK-LABEL: func.func private @effects_in_a_function_stay
// CHECK-NEXT: "tf.graph"
// CHECK-NEXT: "tf.Assert"
// CHECK-NEXT: "tf.fetch"
func.func private @effects_in_a_function_stay(%ok: tensor<i1>) -> tensor<i1> {
  %r = "tf.graph"() ({
    "tf.Assert"(%ok, %ok) : (tensor<i1>, tensor<i1>) -> ()
    %0 = "tf.LogicalNot"(%ok) : (tensor<i1>) -> tensor<i1>
    "tf.fetch"(%ok) : (tensor<i1>) -> ()
  }) : () -> tensor<i1>
  return %r : tensor<i1>
}
