// RUN: graphkiln opt %s -p fold-casts | filecheck %s
// RUN: graphkiln opt %s -p tf-to-prim | filecheck %s --check-prefix=PRIM

// CHECK-LABEL: func.func @only_inserted_casts_of_constants(
// CHECK-NEXT: %[[FOLDED:.*]] = "tf.Const"() <{value = dense<[1.000000e+00, 3.000000e+00]> : tensor<2xbf16>
// CHECK-NEXT: %[[B:.*]] = "tf.Const"() <{value = dense<[5.000000e+00, 6.000000e+00]> : tensor<2xf32>
// CHECK-NEXT: %[[USERS_CAST:.*]] = "tf.Cast"(%[[B]])
// CHECK-NEXT: %[[NOT_CONSTANT:.*]] = "tf.Cast"(%arg0)
// CHECK-NEXT: return %[[FOLDED]], %[[USERS_CAST]], %[[NOT_CONSTANT]] :
func.func @only_inserted_casts_of_constants(%x: tensor<2xf32>) -> (tensor<2xbf16>, tensor<2xbf16>, tensor<2xbf16>) {
  %a = "tf.Const"() <{value = dense<[1.001, 3.0]> : tensor<2xf32>}> : () -> tensor<2xf32>
  %0 = "tf.Cast"(%a) {_gk_inserted = true} : (tensor<2xf32>) -> tensor<2xbf16>
  %b = "tf.Const"() <{value = dense<[5.0, 6.0]> : tensor<2xf32>}> : () -> tensor<2xf32>
  %1 = "tf.Cast"(%b) : (tensor<2xf32>) -> tensor<2xbf16>
  %2 = "tf.Cast"(%x) {_gk_inserted = true} : (tensor<2xf32>) -> tensor<2xbf16>
  return %0, %1, %2 : tensor<2xbf16>, tensor<2xbf16>, tensor<2xbf16>
}

// 1.003 alone rounds to 1, but 1.003 * 200 rounds to 201.
// PRIM-LABEL: func.func @weights_are_scaled_before_they_round
// PRIM-NEXT: dense<{{\[\[}}2.010000e+02, 6.000000e+00]]> : tensor<1x2xbf16>
// PRIM-NEXT: %1 = "prim.dot"(%arg0, %0)
// PRIM-NEXT: return %1
func.func @weights_are_scaled_before_they_round(%x: tensor<1x1xbf16>) -> tensor<1x2xbf16> {
  %w = "tf.Const"() <{value = dense<[[1.003, 2.0]]> : tensor<1x2xf32>}> : () -> tensor<1x2xf32>
  %s = "tf.Const"() <{value = dense<[200.0, 3.0]> : tensor<2xf32>}> : () -> tensor<2xf32>
  %0 = "tf.Cast"(%w) {_gk_inserted = true} : (tensor<1x2xf32>) -> tensor<1x2xbf16>
  %1 = "tf.Cast"(%s) {_gk_inserted = true} : (tensor<2xf32>) -> tensor<2xbf16>
  %2 = "tf.MatMul"(%x, %0) : (tensor<1x1xbf16>, tensor<1x2xbf16>) -> tensor<1x2xbf16>
  %3 = "tf.Mul"(%2, %1) : (tensor<1x2xbf16>, tensor<2xbf16>) -> tensor<1x2xbf16>
  return %3 : tensor<1x2xbf16>
}
