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

// -----

// CHECK-LABEL: func.func @relu_has_no_slope_at_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[Y:.*]] = "prim.max"(%arg0, %[[ZERO]])
// CHECK-NEXT: %[[LIMIT:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[POSITIVE:.*]] = "prim.lt"(%[[LIMIT]], %[[Y]])
// CHECK-NEXT: %[[SLOPE:.*]] = "prim.cast"(%[[POSITIVE]]) {dtype = f32}
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%arg1, %[[SLOPE]])
// CHECK-NEXT: return %[[DX]] :
func.func @relu_has_no_slope_at_zero(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "tf.Relu"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @stop_gradient_gives_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: return %[[ZERO]] :
func.func @stop_gradient_gives_zero(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "tf.StopGradient"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @softplus_goes_by_its_own_rule(
// CHECK-NEXT: %[[SLOPE:.*]] = "prim.sigmoid"(%arg0)
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%arg1, %[[SLOPE]])
// CHECK-NEXT: return %[[DX]] :
func.func @softplus_goes_by_its_own_rule(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "tf.Softplus"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_custom_gradient_replaces_the_derivative(
// CHECK-NEXT: %[[Y:.*]] = "prim.exp"(%arg0)
// CHECK-NEXT: %[[DX:.*]] = "prim.neg"(%arg1)
// CHECK-NEXT: return %[[Y]], %[[DX]] :
func.func @a_custom_gradient_replaces_the_derivative(%x: tensor<f32>, %dy: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %e = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
  %y = "gk.custom_gradient"(%e, %x) {backward = @negated, returned = [0], targets = 1} : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y, %dx : tensor<f32>, tensor<f32>
}
func.func private @negated(%y: tensor<f32>, %x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %dx = "tf.Neg"(%dy) : (tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @without_a_request_only_the_marks_go(
// CHECK-NEXT: %[[Y:.*]] = "prim.exp"(%arg0)
// CHECK-NEXT: return %[[Y]] :
func.func @without_a_request_only_the_marks_go(%x: tensor<f32>) -> tensor<f32> {
  %watched = "gk.watch"(%x) : (tensor<f32>) -> tensor<f32>
  %e = "tf.Exp"(%watched) : (tensor<f32>) -> tensor<f32>
  %y = "gk.custom_gradient"(%e, %watched) {backward = @negated, returned = [0], targets = 1} : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
func.func private @negated(%y: tensor<f32>, %x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %dx = "tf.Neg"(%dy) : (tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

func.func @a_callback_has_no_derivative(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  // expected-error@+1 {{a numpy_function, or a model with state of its own, has no derivative}}
  %y = "tf.PyFunc"(%x) <{token = "f"}> : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// -----

func.func @a_seed_of_another_shape(%x: tensor<3xf32>, %dy: tensor<2xf32>) -> tensor<3xf32> {
  %y = "tf.Exp"(%x) : (tensor<3xf32>) -> tensor<3xf32>
  // expected-error@+1 {{grad_ys must have the shape of its tensor}}
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<3xf32>, tensor<2xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %dx : tensor<3xf32>
}
