// RUN: graphkiln opt %s -p flatten-graph --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @definitions_come_before_uses
// CHECK-NEXT: %0 = "tf.Neg"(%arg0)
// CHECK-NEXT: %1 = "tf.Abs"(%0)
// CHECK-NEXT: return %1, %arg0
func.func @definitions_come_before_uses(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %r:2 = "tf.graph"() ({
    %0 = "tf.Abs"(%1) : (tensor<f32>) -> tensor<f32>
    %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%0, %x) : (tensor<f32>, tensor<f32>) -> ()
  }) : () -> (tensor<f32>, tensor<f32>)
  return %r#0, %r#1 : tensor<f32>, tensor<f32>
}

// -----

// CHECK-LABEL: func.func @order_through_a_no_op_is_kept
// CHECK-NEXT: "tf.AssignVariableOp"(%arg0, %arg1) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
// CHECK-NEXT: %0 = "tf.ReadVariableOp"(%arg0) :
// CHECK-NEXT: return %0
func.func @order_through_a_no_op_is_kept(%v: tensor<!tf_type.resource>, %x: tensor<f32>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0 = "tf.ReadVariableOp"(%v, %group) : (tensor<!tf_type.resource>, !tf_type.control) -> tensor<f32>
    %group = "tf.NoOp"(%written) : (!tf_type.control) -> !tf_type.control
    %written = "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<f32>) -> !tf_type.control
    "tf.fetch"(%0, %group) : (tensor<f32>, !tf_type.control) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_switch_keeps_its_graph(
// CHECK-NEXT: %[[R:.*]] = "tf.graph"()
// CHECK-NEXT: %[[V0:.*]]:2 = "tf.Switch"(%arg0, %arg1)
// CHECK-NEXT: "tf.fetch"(%[[V0]]#1)
// CHECK-NEXT: })
// CHECK-NEXT: return %[[R]] :
func.func @a_switch_keeps_its_graph(%x: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0:2 = "tf.Switch"(%x, %p) : (tensor<f32>, tensor<i1>) -> (tensor<f32>, tensor<f32>)
    "tf.fetch"(%0#1) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

func.func @a_cycle() -> tensor<f32> {
  %r = "tf.graph"() ({
    // expected-error@+1 {{2 nodes in a cycle}}
    %0 = "tf.Abs"(%1) : (tensor<f32>) -> tensor<f32>
    %1 = "tf.Neg"(%0) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%0) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}
