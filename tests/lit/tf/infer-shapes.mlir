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

// -----

// CHECK-LABEL: func.func @broadcasting_learns_from_either_side(
// CHECK-NEXT: %[[Z:.*]] = "tf.AddV2"(%arg0, %arg1) {{.*}} -> tensor<?x4x3xf32>
// CHECK-NEXT: return %[[Z]] : tensor<?x4x3xf32>
func.func @broadcasting_learns_from_either_side(%x: tensor<?x1x3xf32>, %y: tensor<4x?xf32>) -> tensor<*xf32> {
  %z = "tf.AddV2"(%x, %y) : (tensor<?x1x3xf32>, tensor<4x?xf32>) -> tensor<*xf32>
  return %z : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_matmul_with_transposed_sides(
// CHECK-NEXT: "tf.MatMul"(%arg0, %arg1) {{.*}} -> tensor<?x4xf32>
func.func @a_matmul_with_transposed_sides(%x: tensor<3x?xf32>, %w: tensor<4x3xf32>) {
  %y = "tf.MatMul"(%x, %w) <{transpose_a = true, transpose_b = true}> : (tensor<3x?xf32>, tensor<4x3xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @windows_round_up_when_padded_and_down_when_not(
// CHECK-NEXT: "tf.MaxPool"(%arg0) {{.*}} -> tensor<?x4x4x3xf32>
// CHECK-NEXT: "tf.MaxPool"(%arg0) {{.*}} -> tensor<?x3x3x3xf32>
func.func @windows_round_up_when_padded_and_down_when_not(%x: tensor<?x7x8x3xf32>) {
  %a = "tf.MaxPool"(%x) <{ksize = [1, 3, 3, 1], padding = "SAME", strides = [1, 2, 2, 1]}> : (tensor<?x7x8x3xf32>) -> tensor<*xf32>
  %b = "tf.MaxPool"(%x) <{ksize = [1, 3, 3, 1], padding = "VALID", strides = [1, 2, 2, 1]}> : (tensor<?x7x8x3xf32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @a_reshape_works_out_its_last_dimension(
// CHECK: "tf.Reshape"(%arg0, %{{[^,)]*}}) {{.*}} -> tensor<3x8xf32>
func.func @a_reshape_works_out_its_last_dimension(%x: tensor<4x6xf32>) {
  %shape = "tf.Const"() <{value = dense<[3, -1]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %y = "tf.Reshape"(%x, %shape) : (tensor<4x6xf32>, tensor<2xi32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @a_fed_shape_tells_only_the_rank(
// CHECK-NEXT: "tf.Reshape"(%arg0, %arg1) {{.*}} -> tensor<?x?x?xf32>
// CHECK-NEXT: "tf.Reshape"(%arg0, %arg2) {{.*}} -> tensor<*xf32>
func.func @a_fed_shape_tells_only_the_rank(%x: tensor<24xf32>, %three: tensor<3xi32>, %any: tensor<?xi32>) {
  %a = "tf.Reshape"(%x, %three) : (tensor<24xf32>, tensor<3xi32>) -> tensor<*xf32>
  %b = "tf.Reshape"(%x, %any) : (tensor<24xf32>, tensor<?xi32>) -> tensor<*xf32>
  return
}

// -----

// CHECK-LABEL: func.func @a_declared_dimension_is_kept(
// CHECK-NEXT: "tf.Neg"(%arg0) {{.*}} -> tensor<5x3xf32>
func.func @a_declared_dimension_is_kept(%x: tensor<?x3xf32>) {
  %y = "tf.Neg"(%x) : (tensor<?x3xf32>) -> tensor<5x?xf32>
  return
}

// -----

// CHECK-LABEL: func.func @branches_keep_what_they_agree_on(
// CHECK-NEXT: "tf.If"(%arg0, %arg1, %arg2) {{.*}} -> tensor<?x3xf32>
func.func @branches_keep_what_they_agree_on(%p: tensor<i1>, %x: tensor<2x3xf32>, %y: tensor<4x3xf32>) {
  %z = "tf.If"(%p, %x, %y) <{then_branch = @first, else_branch = @second}> : (tensor<i1>, tensor<2x3xf32>, tensor<4x3xf32>) -> tensor<*xf32>
  return
}
func.func private @first(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}
func.func private @second(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_count_that_depends_on_values(
// CHECK-NEXT: "tf.Where"(%arg0) {{.*}} -> tensor<?x2xi64>
func.func @a_count_that_depends_on_values(%mask: tensor<2x5xi1>) {
  %places = "tf.Where"(%mask) : (tensor<2x5xi1>) -> tensor<*xi64>
  return
}

// -----

// CHECK-LABEL: func.func @a_read_has_the_shape_of_its_variable(
// CHECK-NEXT: %[[V:.*]] = "tf.VarHandleOp"()
// CHECK-NEXT: "tf.ReadVariableOp"(%[[V]]) {{.*}} -> tensor<2x?xf32>
func.func @a_read_has_the_shape_of_its_variable() {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2x?>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %x = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<*xf32>
  return
}

// -----

func.func @parts_that_cannot_be_joined(%x: tensor<2x3xf32>, %y: tensor<2x4xf32>) {
  %axis = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
  // expected-error@+1 {{Dimensions of inputs should match: [2,3] vs. [2,4]}}
  %z = "tf.ConcatV2"(%x, %y, %axis) : (tensor<2x3xf32>, tensor<2x4xf32>, tensor<i32>) -> tensor<*xf32>
  return
}
