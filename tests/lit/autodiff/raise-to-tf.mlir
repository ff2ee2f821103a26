// RUN: graphkiln opt %s -p raise-to-tf --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @an_elementwise_op_broadcasts_by_itself(
// CHECK-NEXT: %[[Y:.*]] = "tf.Sub"(%arg0, %arg1) {{.*}} -> tensor<2x3xf32>
// CHECK-NEXT: return %[[Y]] :
func.func @an_elementwise_op_broadcasts_by_itself(%x: tensor<2x3xf32>, %bias: tensor<3xf32>) -> tensor<2x3xf32> {
  %wide = "prim.broadcast"(%bias) {shape = [2, 3]} : (tensor<3xf32>) -> tensor<2x3xf32>
  %y = "prim.sub"(%x, %wide) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: func.func @a_broadcast_that_is_returned_stays(
// CHECK-NEXT: %[[SHAPE:.*]] = "tf.Const"() <{value = dense<[2, 3]>
// CHECK-NEXT: %[[Y:.*]] = "tf.BroadcastTo"(%arg0, %[[SHAPE]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_broadcast_that_is_returned_stays(%x: tensor<3xf32>) -> tensor<2x3xf32> {
  %y = "prim.broadcast"(%x) {shape = [2, 3]} : (tensor<3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: func.func @and_is_logical_or_bitwise_by_type(
// CHECK-NEXT: %[[A:.*]] = "tf.LogicalAnd"(%arg0, %arg1)
// CHECK-NEXT: %[[B:.*]] = "tf.BitwiseAnd"(%arg2, %arg3)
// CHECK-NEXT: return %[[A]], %[[B]] :
func.func @and_is_logical_or_bitwise_by_type(%p: tensor<i1>, %q: tensor<i1>, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<i1>, tensor<i32>) {
  %a = "prim.and"(%p, %q) : (tensor<i1>, tensor<i1>) -> tensor<i1>
  %b = "prim.and"(%i, %j) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %a, %b : tensor<i1>, tensor<i32>
}

// -----

// The primitive cannot fail, so the op must not.
// CHECK-LABEL: func.func @an_integer_divisor_is_never_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "tf.Const"() <{value = dense<0>
// CHECK-NEXT: %[[IS_ZERO:.*]] = "tf.Equal"(%arg1, %[[ZERO]])
// CHECK-NEXT: %[[BUMP:.*]] = "tf.Cast"(%[[IS_ZERO]])
// CHECK-NEXT: %[[SAFE:.*]] = "tf.AddV2"(%arg1, %[[BUMP]])
// CHECK-NEXT: %[[Z:.*]] = "tf.TruncateDiv"(%arg0, %[[SAFE]])
// CHECK-NEXT: return %[[Z]] :
func.func @an_integer_divisor_is_never_zero(%x: tensor<i32>, %y: tensor<i32>) -> tensor<i32> {
  %z = "prim.div"(%x, %y) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %z : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @a_gather_clamps_its_indices(
// CHECK-NEXT: %[[LAST:.*]] = "tf.Const"() <{value = dense<4>
// CHECK-NEXT: %[[BELOW:.*]] = "tf.Minimum"(%arg1, %[[LAST]])
// CHECK-NEXT: %[[FIRST:.*]] = "tf.Const"() <{value = dense<0>
// CHECK-NEXT: %[[INSIDE:.*]] = "tf.Maximum"(%[[BELOW]], %[[FIRST]])
// CHECK-NEXT: %[[AXIS:.*]] = "tf.Const"() <{value = dense<0>
// CHECK-NEXT: %[[Y:.*]] = "tf.GatherV2"(%arg0, %[[INSIDE]], %[[AXIS]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_gather_clamps_its_indices(%x: tensor<5xf32>, %i: tensor<2xi64>) -> tensor<2xf32> {
  %y = "prim.gather"(%x, %i) {axis = 0, batch_dims = 0} : (tensor<5xf32>, tensor<2xi64>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// CHECK-LABEL: func.func @a_reduction(
// CHECK-NEXT: %[[AXES:.*]] = "tf.Const"() <{value = dense<1> : tensor<1xi32>
// CHECK-NEXT: %[[Y:.*]] = "tf.Prod"(%arg0, %[[AXES]]) {{.*}} -> tensor<2xf32>
// CHECK-NEXT: return %[[Y]] :
func.func @a_reduction(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %y = "prim.reduce"(%x) {axes = [1], combine = "mul"} : (tensor<2x3xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// CHECK-LABEL: func.func @a_pad_gives_both_margins(
// CHECK-NEXT: %[[FLAT:.*]] = "tf.Const"() <{value = dense<[1, 2]>
// CHECK-NEXT: %[[SHAPE:.*]] = "tf.Const"() <{value = dense<[1, 2]>
// CHECK-NEXT: %[[MARGINS:.*]] = "tf.Reshape"(%[[FLAT]], %[[SHAPE]])
// CHECK-NEXT: %[[Y:.*]] = "tf.PadV2"(%arg0, %[[MARGINS]], %arg1) {{.*}} -> tensor<6xf32>
// CHECK-NEXT: return %[[Y]] :
func.func @a_pad_gives_both_margins(%x: tensor<3xf32>, %fill: tensor<f32>) -> tensor<6xf32> {
  %y = "prim.pad"(%x, %fill) {low = [1], step = [1], shape = [6]} : (tensor<3xf32>, tensor<f32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// CHECK-LABEL: func.func @shared_weights_flatten_the_batch(
// CHECK-NEXT: %[[FLAT:.*]] = "tf.Const"() <{value = dense<[10, 3]>
// CHECK-NEXT: %[[ROWS:.*]] = "tf.Reshape"(%arg0, %[[FLAT]])
// CHECK-NEXT: %[[PRODUCT:.*]] = "tf.MatMul"(%[[ROWS]], %arg1)
// CHECK-NEXT: %[[SHAPE:.*]] = "tf.Const"() <{value = dense<[5, 2, 4]>
// CHECK-NEXT: %[[Y:.*]] = "tf.Reshape"(%[[PRODUCT]], %[[SHAPE]])
// CHECK-NEXT: return %[[Y]] :
func.func @shared_weights_flatten_the_batch(%x: tensor<5x2x3xf32>, %w: tensor<3x4xf32>) -> tensor<5x2x4xf32> {
  %y = "prim.dot"(%x, %w) : (tensor<5x2x3xf32>, tensor<3x4xf32>) -> tensor<5x2x4xf32>
  return %y : tensor<5x2x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_group_for_each_channel_is_a_depthwise_convolution(
// CHECK-NEXT: %[[SHAPE:.*]] = "tf.Const"() <{value = dense<[3, 3, 2, 2]>
// CHECK-NEXT: %[[W:.*]] = "tf.Reshape"(%arg1, %[[SHAPE]])
// CHECK-NEXT: %[[Y:.*]] = "tf.DepthwiseConv2dNative"(%arg0, %[[W]]) {{.*}}padding = "VALID"{{.*}}strides = [1, 1, 1, 1]
// CHECK-NEXT: return %[[Y]] :
func.func @a_group_for_each_channel_is_a_depthwise_convolution(%x: tensor<1x3x3x2xf32>, %w: tensor<3x3x1x4xf32>) -> tensor<1x1x1x4xf32> {
  %y = "prim.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], low = [0, 0], size = [1, 1], groups = 2} : (tensor<1x3x3x2xf32>, tensor<3x3x1x4xf32>) -> tensor<1x1x1x4xf32>
  return %y : tensor<1x1x1x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_symbol_is_read_from_the_shape_that_has_it(
// CHECK-NEXT: %[[SHAPE:.*]] = "tf.Shape"(%arg0)
// CHECK-NEXT: %[[ONE:.*]] = "tf.Const"() <{value = dense<1>
// CHECK-NEXT: %[[ZERO:.*]] = "tf.Const"() <{value = dense<0>
// CHECK-NEXT: %[[N:.*]] = "tf.GatherV2"(%[[SHAPE]], %[[ONE]], %[[ZERO]])
// CHECK-NEXT: return %[[N]] :
func.func @a_symbol_is_read_from_the_shape_that_has_it(%x: tensor<2x?xf32, #gk.dims<[2, n]>>) -> tensor<i64> {
  %y = "prim.dims"() {values = [#gk.dim<n>], shape = [], dtype = i64} : () -> tensor<i64>
  return %y : tensor<i64>
}

// -----

// CHECK-LABEL: func.func @a_loop_carries_what_it_captured(
// CHECK-NEXT: %[[LOOP:.*]]:2 = "tf.While"(%arg0, %arg1) {{.*}}body = @body{{.*}}cond = @condition
// CHECK-NEXT: return %[[LOOP]]#0 :
// CHECK: func.func private @condition(
// CHECK-NEXT: %[[GO:.*]] = "tf.Less"(%arg0, %arg1)
// CHECK-NEXT: return %[[GO]] :
// CHECK: func.func private @body(
// CHECK-NEXT: %[[NEXT:.*]] = "tf.Exp"(%arg0)
// CHECK-NEXT: return %[[NEXT]], %arg1 :
func.func @a_loop_carries_what_it_captured(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
  %y = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    %go = "prim.lt"(%a, %limit) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %next = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @branches_become_functions(
// CHECK-NEXT: %[[Z:.*]] = "tf.Case"(%arg0, %arg1, %arg2) {{.*}}branches = [@branch, @branch_1]
// CHECK-NEXT: return %[[Z]] :
// CHECK: func.func private @branch(
// CHECK-NEXT: return %arg0 :
// CHECK: func.func private @branch_1(
// CHECK-NEXT: %[[MINUS:.*]] = "tf.Neg"(%arg1)
// CHECK-NEXT: return %[[MINUS]] :
func.func @branches_become_functions(%i: tensor<i32>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %z = "prim.case"(%i) ({
    "prim.yield"(%x) : (tensor<f32>) -> ()
  }, {
    %minus = "prim.neg"(%y) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%minus) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  return %z : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_check_becomes_an_assert(
// CHECK-NEXT: %[[AXES:.*]] = "tf.Const"() <{value = dense<0> : tensor<1xi32>
// CHECK-NEXT: %[[ALL:.*]] = "tf.All"(%arg0, %[[AXES]])
// CHECK-NEXT: %[[TEXT:.*]] = "tf.Const"() <{value = dense<"too big">
// CHECK-NEXT: "tf.Assert"(%[[ALL]], %[[TEXT]])
func.func @a_check_becomes_an_assert(%p: tensor<3xi1>) {
  "prim.check"(%p) {error = "InvalidArgumentError", message = ["too big"]} : (tensor<3xi1>) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @a_function_that_a_kept_op_names_is_left_as_it_is(
// CHECK-NEXT: %[[Y:.*]] = "tf.PartitionedCall"(%arg0) <{f = @kept}>
// CHECK-NEXT: return %[[Y]] :
// CHECK: func.func private @kept(
// CHECK-NEXT: %[[RELU:.*]] = "tf.Relu"(%arg0)
// CHECK-NEXT: return %[[RELU]] :
func.func @a_function_that_a_kept_op_names_is_left_as_it_is(%x: tensor<f32>) -> tensor<f32> {
  %y = "prim.host"(%x) {handler = "opaque", op = "PartitionedCall", options = {f = @kept}} : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
func.func private @kept(%x: tensor<f32>) -> tensor<f32> {
  %y = "tf.Relu"(%x) : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

func.func @a_running_maximum_has_no_op(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error@+1 {{TensorFlow has no op for a running max}}
  %y = "prim.scan"(%x) {axis = 0, combine = "max"} : (tensor<3xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}
