// RUN: graphkiln opt %s -p attach-derivatives,lower-to-prim,apply-transforms,dce --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @gradient_of_exp_reuses_its_result
// CHECK-NEXT: %0 = "prim.exp"(%arg0)
// CHECK-NEXT: %1 = "prim.mul"(%arg1, %0)
// CHECK-NEXT: return %1
func.func @gradient_of_exp_reuses_its_result(%arg0: tensor<3xf32>, %arg1: tensor<3xf32>) -> tensor<3xf32> {
  %0 = "gk.watch"(%arg0) : (tensor<3xf32>) -> tensor<3xf32>
  %1 = "tf.Exp"(%0) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "gk.gradients"(%1, %arg1, %0, %0) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %2 : tensor<3xf32>
}

// -----

// CHECK-LABEL: func.func @mapped_rows_share_one_product
// CHECK-NEXT: "prim.dot"(%arg0, %arg1) : (tensor<5x2x3xf32>, tensor<3x4xf32>) -> tensor<5x2x4xf32>
// CHECK-NEXT: return
func.func @mapped_rows_share_one_product(%arg0: tensor<5x2x3xf32>, %arg1: tensor<3x4xf32>) -> tensor<5x2x4xf32> {
  %0 = "gk.map"(%arg0, %arg1) {body = @row, rows = 1} : (tensor<5x2x3xf32>, tensor<3x4xf32>) -> tensor<5x2x4xf32>
  return %0 : tensor<5x2x4xf32>
}
func.func private @row(%arg0: tensor<2x3xf32>, %arg1: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %0 = "tf.MatMul"(%arg0, %arg1) : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

func.func @no_derivative(%arg0: tensor<3xf32>) -> tensor<3xf32> {
  %0 = "gk.watch"(%arg0) : (tensor<3xf32>) -> tensor<3xf32>
  // expected-error@+1 {{Gradient explicitly disabled. Reason: frozen}}
  %1 = "tf.PreventGradient"(%0) {message = "frozen"} : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "gk.gradients"(%1, %arg0, %0, %0) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %2 : tensor<3xf32>
}
