// RUN: graphkiln opt %s -p use-older-ops | filecheck %s
// RUN: graphkiln opt %s -p 'use-older-ops{horizon=2019-04-26}' | filecheck %s --check-prefix=LATER
// RUN: graphkiln opt %s -p use-older-ops,lower-to-prim,dce | filecheck %s --check-prefix=FOLDED
// RUN: not graphkiln opt %s -p 'use-older-ops{horizon=yesterday}' 2>&1 | filecheck %s --check-prefix=DATE
// DATE: horizon must be a date such as 2019-04-25, got 'yesterday'

// CHECK-LABEL: func.func @a_static_pattern_becomes_an_operand(
// CHECK-NEXT: %[[PATTERN:.*]] = "tf.Const"() <{value = dense<"a+">
// CHECK-NEXT: %[[REWRITE:.*]] = "tf.Const"() <{value = dense<"b">
// CHECK-NEXT: %[[Y:.*]] = "tf.RegexReplace"(%arg0, %[[PATTERN]], %[[REWRITE]]) <{replace_global = false}>
// CHECK-NEXT: return %[[Y]] :
// LATER-LABEL: func.func @a_static_pattern_becomes_an_operand(
// LATER-NEXT: %[[Y:.*]] = "tf.StaticRegexReplace"(%arg0)
// LATER-NEXT: return %[[Y]] :
func.func @a_static_pattern_becomes_an_operand(%text: tensor<!tf_type.string>) -> tensor<!tf_type.string> {
  %y = "tf.StaticRegexReplace"(%text) <{pattern = "a+", rewrite = "b", replace_global = false}> : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
  return %y : tensor<!tf_type.string>
}

// CHECK-LABEL: func.func @the_old_batch_matmul_does_not_broadcast(
// CHECK: %[[BATCH:.*]] = "tf.BroadcastArgs"({{.*}})
// CHECK: %[[X_SHAPE:.*]] = "tf.ConcatV2"(%[[BATCH]], {{.*}})
// CHECK-NEXT: %[[X:.*]] = "tf.BroadcastTo"(%arg0, %[[X_SHAPE]])
// CHECK: %[[W_SHAPE:.*]] = "tf.ConcatV2"(%[[BATCH]], {{.*}})
// CHECK-NEXT: %[[W:.*]] = "tf.BroadcastTo"(%arg1, %[[W_SHAPE]])
// CHECK-NEXT: %[[Y:.*]] = "tf.BatchMatMul"(%[[X]], %[[W]]) {{.*}}adj_x = false{{.*}}adj_y = true
// CHECK-NEXT: return %[[Y]] : tensor<5x2x4xf32>
// LATER-LABEL: func.func @the_old_batch_matmul_does_not_broadcast(
// LATER-NEXT: %[[Y:.*]] = "tf.BatchMatMulV2"(%arg0, %arg1)
// LATER-NEXT: return %[[Y]] :
func.func @the_old_batch_matmul_does_not_broadcast(%x: tensor<1x2x3xf32>, %w: tensor<5x4x3xf32>) -> tensor<5x2x4xf32> {
  %y = "tf.BatchMatMulV2"(%x, %w) <{adj_y = true}> : (tensor<1x2x3xf32>, tensor<5x4x3xf32>) -> tensor<5x2x4xf32>
  return %y : tensor<5x2x4xf32>
}

// CHECK-LABEL: func.func @running_statistics_are_blended_outside(
// CHECK-NEXT: %[[NORM:.*]]:5 = "tf.FusedBatchNorm"(%arg0, %arg1, %arg2, %arg3, %arg4) {{.*}}exponential_avg_factor = 1.000000e+00
// CHECK-NEXT: %[[KEEP:.*]] = "tf.Const"() <{value = dense<7.500000e-01>
// CHECK-NEXT: %[[OLD:.*]] = "tf.Mul"(%arg3, %[[KEEP]])
// CHECK-NEXT: %[[TAKE:.*]] = "tf.Const"() <{value = dense<2.500000e-01>
// CHECK-NEXT: %[[NEW:.*]] = "tf.Mul"(%[[NORM]]#1, %[[TAKE]])
// CHECK-NEXT: %[[MEAN:.*]] = "tf.Add"(%[[OLD]], %[[NEW]])
// CHECK: return %[[NORM]]#0, %[[MEAN]] :
// LATER-LABEL: func.func @running_statistics_are_blended_outside(
// LATER-NEXT: "tf.FusedBatchNorm"(%arg0, %arg1, %arg2, %arg3, %arg4)
func.func @running_statistics_are_blended_outside(%x: tensor<1x2x2x3xf32>, %scale: tensor<3xf32>, %offset: tensor<3xf32>, %mean: tensor<3xf32>, %variance: tensor<3xf32>) -> (tensor<*xf32>, tensor<3xf32>) {
  %y, %new_mean, %new_variance, %a, %b, %c = "tf.FusedBatchNormV3"(%x, %scale, %offset, %mean, %variance) <{exponential_avg_factor = 0.25 : f32}> : (tensor<1x2x2x3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) -> (tensor<*xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<*xf32>)
  return %y, %new_mean : tensor<*xf32>, tensor<3xf32>
}

// CHECK-LABEL: func.func @a_plain_gather_is_old_enough(
// CHECK-NEXT: %[[Y:.*]] = "tf.GatherV2"(%arg0, %arg1, %arg2)
// CHECK-NEXT: return %[[Y]] :
func.func @a_plain_gather_is_old_enough(%x: tensor<5xf32>, %i: tensor<2xi32>, %axis: tensor<i32>) -> tensor<2xf32> {
  %y = "tf.GatherV2"(%x, %i, %axis) : (tensor<5xf32>, tensor<2xi32>, tensor<i32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: func.func @a_batch_gather_becomes_a_plain_one(
// CHECK-NOT: batch_dims = 1
// CHECK: "tf.GatherV2"({{.*}}) <{batch_dims = 0 : i64}>
// CHECK-NOT: batch_dims = 1
// CHECK: return
// FOLDED-LABEL: func.func @a_batch_gather_becomes_a_plain_one(
// FOLDED-NEXT: %[[Y:.*]] = "prim.constant"() {value = dense<{{\[\[}}12, 10], [21, 21]]>
// FOLDED-NEXT: return %[[Y]] :
func.func @a_batch_gather_becomes_a_plain_one() -> tensor<2x2xi32> {
  %x = "tf.Const"() <{value = dense<[[10, 11, 12], [20, 21, 22]]> : tensor<2x3xi32>}> : () -> tensor<2x3xi32>
  %i = "tf.Const"() <{value = dense<[[2, 0], [1, 1]]> : tensor<2x2xi32>}> : () -> tensor<2x2xi32>
  %axis = "tf.Const"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
  %y = "tf.GatherV2"(%x, %i, %axis) <{batch_dims = 1}> : (tensor<2x3xi32>, tensor<2x2xi32>, tensor<i32>) -> tensor<2x2xi32>
  return %y : tensor<2x2xi32>
}
