// RUN: graphkiln opt %s -p lift-control-flow,flatten-graph --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @conditional(
// CHECK-NEXT: %[[IF:.*]] = "tf.If"(%arg1, %arg0) <{else_branch = @cond_else, then_branch = @cond_then}>
// CHECK-NEXT: %[[MERGED:.*]] = "tf.Identity"(%[[IF]])
// CHECK-NEXT: return %[[MERGED]] :
// CHECK: func.func private @cond_then(
// CHECK-NEXT: %[[TAKEN:.*]] = "tf.Identity"(%arg0)
// CHECK-NEXT: %[[ABS:.*]] = "tf.Abs"(%[[TAKEN]])
// CHECK-NEXT: %[[THEN:.*]] = "tf.Identity"(%[[ABS]])
// CHECK-NEXT: return %[[THEN]] :
// CHECK: func.func private @cond_else(
// CHECK-NEXT: %[[OTHER:.*]] = "tf.Identity"(%arg0)
// CHECK-NEXT: %[[NEG:.*]] = "tf.Neg"(%[[OTHER]])
// CHECK-NEXT: %[[ELSE:.*]] = "tf.Identity"(%[[NEG]])
// CHECK-NEXT: return %[[ELSE]] :
func.func @conditional(%x: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0:2 = "tf.Switch"(%x, %p) : (tensor<f32>, tensor<i1>) -> (tensor<f32>, tensor<f32>)
    %1 = "tf.Neg"(%0#0) : (tensor<f32>) -> tensor<f32>
    %2 = "tf.Abs"(%0#1) : (tensor<f32>) -> tensor<f32>
    %3:2 = "tf.Merge"(%1, %2) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<i32>) loc("cond/Merge")
    "tf.fetch"(%3#0) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

// The invariant is one more operand, which the body returns as it is.
// CHECK-LABEL: func.func @loop(
// CHECK-NEXT: %[[LOOP:.*]]:2 = "tf.While"(%arg0, %arg1) <{body = @while_body, cond = @while_cond}>
// CHECK-NEXT: %[[EXIT:.*]] = "tf.Identity"(%[[LOOP]]#0)
// CHECK-NEXT: return %[[EXIT]] :
// CHECK: func.func private @while_cond(
// CHECK-NEXT: %[[GO:.*]] = "tf.Less"(%arg0, %arg1)
// CHECK: func.func private @while_body(
// CHECK-NEXT: %[[CARRIED:.*]] = "tf.Identity"(%arg0)
// CHECK-NEXT: %[[SQUARE:.*]] = "tf.Square"(%[[CARRIED]])
// CHECK: return %{{[^,)]*}}, %arg1 :
func.func @loop(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0 = "tf.Enter"(%x) <{frame_name = "f"}> : (tensor<f32>) -> tensor<f32>
    %1 = "tf.Enter"(%limit) <{frame_name = "f", is_constant = true}> : (tensor<f32>) -> tensor<f32>
    %2:2 = "tf.Merge"(%0, %7) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<i32>)
    %3 = "tf.Less"(%2#0, %1) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %4 = "tf.LoopCond"(%3) : (tensor<i1>) -> tensor<i1> loc("while/LoopCond")
    %5:2 = "tf.Switch"(%2#0, %4) : (tensor<f32>, tensor<i1>) -> (tensor<f32>, tensor<f32>)
    %6 = "tf.Square"(%5#1) : (tensor<f32>) -> tensor<f32>
    %7 = "tf.NextIteration"(%6) : (tensor<f32>) -> tensor<f32>
    %8 = "tf.Exit"(%5#0) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%8) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_plain_graph_is_not_even_pruned(
// CHECK-NEXT: "tf.Neg"(%arg0)
// CHECK-NEXT: return %arg0 :
// CHECK-NOT: func.func
func.func @a_plain_graph_is_not_even_pruned(%x: tensor<f32>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%x) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

func.func @different_frames(%x: tensor<f32>) -> tensor<f32> {
  %r = "tf.graph"() ({
    %0 = "tf.Enter"(%x) <{frame_name = "f"}> : (tensor<f32>) -> tensor<f32>
    // expected-error@+1 {{the node has inputs from different frames}}
    %1 = "tf.AddV2"(%0, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %2 = "tf.Exit"(%1) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%2) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

func.func @a_frame_that_is_no_loop(%x: tensor<f32>) -> tensor<f32> {
  %r = "tf.graph"() ({
    // expected-error@+1 {{a loop must have exactly one LoopCond}}
    %0 = "tf.Enter"(%x) <{frame_name = "f"}> : (tensor<f32>) -> tensor<f32>
    %1 = "tf.Exit"(%0) : (tensor<f32>) -> tensor<f32>
    "tf.fetch"(%1) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %r : tensor<f32>
}

// -----

// A variable would be named again in the branch. A table's reference is passed like any tensor.
// CHECK-LABEL: func.func @old_table_in_a_branch
// CHECK: %[[TABLE:.*]] = "tf.HashTable"
// CHECK: "tf.If"({{.*}}%[[TABLE]]
// CHECK-NOT: tf.HashTable
// CHECK: tf.LookupTableSize
func.func @old_table_in_a_branch(%p: tensor<i1>, %n: tensor<i64>) -> tensor<i64> {
  %r = "tf.graph"() ({
    %0 = "tf.HashTable"() <{key_dtype = i64, value_dtype = i64}> : () -> tensor<*x!tf_type.string>
    %1:2 = "tf.RefSwitch"(%0, %p) : (tensor<*x!tf_type.string>, tensor<i1>) -> (tensor<*x!tf_type.string>, tensor<*x!tf_type.string>)
    %2 = "tf.LookupTableSize"(%1#1) : (tensor<*x!tf_type.string>) -> tensor<i64>
    %3:2 = "tf.Switch"(%n, %p) : (tensor<i64>, tensor<i1>) -> (tensor<i64>, tensor<i64>)
    %4:2 = "tf.Merge"(%3#0, %2) : (tensor<i64>, tensor<i64>) -> (tensor<i64>, tensor<i32>)
    "tf.fetch"(%4#0) : (tensor<i64>) -> ()
  }) : () -> tensor<i64>
  return %r : tensor<i64>
}
