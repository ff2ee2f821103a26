// RUN: graphkiln opt %s -p apply-transforms,dce | filecheck %s

// CHECK-LABEL: func.func @a_difference_negates_on_the_right(
// CHECK-NEXT: %[[DY:.*]] = "prim.neg"(%arg2)
// CHECK-NEXT: return %arg2, %[[DY]] :
func.func @a_difference_negates_on_the_right(%x: tensor<f32>, %y: tensor<f32>, %dz: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %z = "prim.sub"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx, %dy = "gk.gradients"(%z, %dz, %x, %y, %x) {variables = ["", ""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %dx, %dy : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_product_crosses_its_factors(
// CHECK-DAG: %[[DX:.*]] = "prim.mul"(%arg2, %arg1)
// CHECK-DAG: %[[DY:.*]] = "prim.mul"(%arg2, %arg0)
// CHECK-NEXT: return %[[DX]], %[[DY]] :
func.func @a_product_crosses_its_factors(%x: tensor<f32>, %y: tensor<f32>, %dz: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %z = "prim.mul"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx, %dy = "gk.gradients"(%z, %dz, %x, %y, %x) {variables = ["", ""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %dx, %dy : tensor<f32>, tensor<f32>
}

// d(x / y) = dx / y - (x / y) / y dy
// CHECK-LABEL: func.func @a_quotient(
// CHECK-NEXT: %[[Z:.*]] = "prim.div"(%arg0, %arg1)
// CHECK-NEXT: %[[MINUS_Z:.*]] = "prim.neg"(%[[Z]])
// CHECK-NEXT: %[[SLOPE:.*]] = "prim.div"(%[[MINUS_Z]], %arg1)
// CHECK-NEXT: %[[DY:.*]] = "prim.mul"(%arg2, %[[SLOPE]])
// CHECK-NEXT: %[[DX:.*]] = "prim.div"(%arg2, %arg1)
// CHECK-NEXT: return %[[DX]], %[[DY]] :
func.func @a_quotient(%x: tensor<f32>, %y: tensor<f32>, %dz: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %z = "prim.div"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx, %dy = "gk.gradients"(%z, %dz, %x, %y, %x) {variables = ["", ""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %dx, %dy : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @log_divides_by_its_operand(
// CHECK-NEXT: %[[DX:.*]] = "prim.div"(%arg1, %arg0)
// CHECK-NEXT: return %[[DX]] :
func.func @log_divides_by_its_operand(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.log"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @sqrt_halves_and_divides_by_its_result(
// CHECK-NEXT: %[[Y:.*]] = "prim.sqrt"(%arg0)
// CHECK-NEXT: %[[HALF:.*]] = "prim.constant"() {value = dense<5.000000e-01>
// CHECK-NEXT: %[[HALVED:.*]] = "prim.mul"(%arg1, %[[HALF]])
// CHECK-NEXT: %[[DX:.*]] = "prim.div"(%[[HALVED]], %[[Y]])
// CHECK-NEXT: return %[[DX]] :
func.func @sqrt_halves_and_divides_by_its_result(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.sqrt"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @tanh_gives_one_less_its_square(
// CHECK-NEXT: %[[Y:.*]] = "prim.tanh"(%arg0)
// CHECK-NEXT: %[[SQUARE:.*]] = "prim.mul"(%[[Y]], %[[Y]])
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"() {value = dense<1.000000e+00>
// CHECK-NEXT: %[[SLOPE:.*]] = "prim.sub"(%[[ONE]], %[[SQUARE]])
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%arg1, %[[SLOPE]])
// CHECK-NEXT: return %[[DX]] :
func.func @tanh_gives_one_less_its_square(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.tanh"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @cos_gives_minus_sin(
// CHECK-NEXT: %[[MINUS:.*]] = "prim.neg"(%arg1)
// CHECK-NEXT: %[[SIN:.*]] = "prim.sin"(%arg0)
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%[[MINUS]], %[[SIN]])
// CHECK-NEXT: return %[[DX]] :
func.func @cos_gives_minus_sin(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.cos"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @the_base_of_a_power(
// CHECK-NEXT: %[[SCALED:.*]] = "prim.mul"(%arg2, %arg1)
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"() {value = dense<1.000000e+00>
// CHECK-NEXT: %[[LESS:.*]] = "prim.sub"(%arg1, %[[ONE]])
// CHECK-NEXT: %[[POWER:.*]] = "prim.pow"(%arg0, %[[LESS]])
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%[[SCALED]], %[[POWER]])
// CHECK-NEXT: return %[[DX]] :
func.func @the_base_of_a_power(%x: tensor<f32>, %n: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.pow"(%x, %n) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_tie_of_max_goes_to_the_first_operand(
// CHECK-NEXT: %[[FIRST:.*]] = "prim.le"(%arg1, %arg0)
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[DY:.*]] = "prim.select"(%[[FIRST]], %[[ZERO]], %arg2)
// CHECK-NEXT: %[[DX:.*]] = "prim.select"(%[[FIRST]], %arg2, %[[ZERO]])
// CHECK-NEXT: return %[[DX]], %[[DY]] :
func.func @a_tie_of_max_goes_to_the_first_operand(%x: tensor<f32>, %y: tensor<f32>, %dz: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %z = "prim.max"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx, %dy = "gk.gradients"(%z, %dz, %x, %y, %x) {variables = ["", ""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %dx, %dy : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @select_feeds_only_the_branch_taken(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[DY:.*]] = "prim.select"(%arg0, %[[ZERO]], %arg3)
// CHECK-NEXT: %[[DX:.*]] = "prim.select"(%arg0, %arg3, %[[ZERO]])
// CHECK-NEXT: return %[[DX]], %[[DY]] :
func.func @select_feeds_only_the_branch_taken(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<f32>, %dz: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %z = "prim.select"(%p, %x, %y) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx, %dy = "gk.gradients"(%z, %dz, %x, %y, %x) {variables = ["", ""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %dx, %dy : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_cast_casts_back(
// CHECK-NEXT: %[[DX:.*]] = "prim.cast"(%arg1) {dtype = f32}
// CHECK-NEXT: return %[[DX]] :
func.func @a_cast_casts_back(%x: tensor<f32>, %dy: tensor<f16>) -> tensor<f32> {
  %y = "prim.cast"(%x) {dtype = f16} : (tensor<f32>) -> tensor<f16>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f16>, tensor<f16>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @floor_is_flat(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: return %[[ZERO]] :
func.func @floor_is_flat(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.floor"(%x) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @no_gradient_passes_through_an_integer(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: return %[[ZERO]] :
func.func @no_gradient_passes_through_an_integer(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %whole = "prim.cast"(%x) {dtype = i32} : (tensor<f32>) -> tensor<i32>
  %y = "prim.cast"(%whole) {dtype = f32} : (tensor<i32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_complex_number_hands_back_its_parts(
// CHECK-DAG: %[[RE:.*]] = "prim.real"(%arg2)
// CHECK-DAG: %[[IM:.*]] = "prim.imag"(%arg2)
// CHECK-NEXT: return %[[RE]], %[[IM]] :
func.func @a_complex_number_hands_back_its_parts(%re: tensor<f32>, %im: tensor<f32>, %dz: tensor<complex<f32>>) -> (tensor<f32>, tensor<f32>) {
  %z = "prim.complex"(%re, %im) : (tensor<f32>, tensor<f32>) -> tensor<complex<f32>>
  %dre, %dim = "gk.gradients"(%z, %dz, %re, %im, %re) {variables = ["", ""], ys = 1} : (tensor<complex<f32>>, tensor<complex<f32>>, tensor<f32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %dre, %dim : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @the_gradients_of_two_uses_add(
// CHECK-NEXT: %[[THROUGH_LOG:.*]] = "prim.div"(%arg1, %arg0)
// CHECK-NEXT: %[[DX:.*]] = "prim.add"(%arg1, %[[THROUGH_LOG]])
// CHECK-NEXT: return %[[DX]] :
func.func @the_gradients_of_two_uses_add(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %l = "prim.log"(%x) : (tensor<f32>) -> tensor<f32>
  %y = "prim.add"(%l, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_value_to_stop_at_counts_as_a_constant(
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg0)
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%arg1, %[[EXP]])
// CHECK-NEXT: return %[[DX]] :
func.func @a_value_to_stop_at_counts_as_a_constant(%x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %e = "prim.exp"(%x) : (tensor<f32>) -> tensor<f32>
  %y = "prim.mul"(%e, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %e, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// The first gradient is a * cos(x), so the second is -(b * a) * sin(x).
// CHECK-LABEL: func.func @a_gradient_of_a_gradient(
// CHECK-NEXT: %[[BOTH:.*]] = "prim.mul"(%arg2, %arg1)
// CHECK-NEXT: %[[MINUS:.*]] = "prim.neg"(%[[BOTH]])
// CHECK-NEXT: %[[SIN:.*]] = "prim.sin"(%arg0)
// CHECK-NEXT: %[[SECOND:.*]] = "prim.mul"(%[[MINUS]], %[[SIN]])
// CHECK-NEXT: return %[[SECOND]] :
func.func @a_gradient_of_a_gradient(%x: tensor<f32>, %a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %y = "prim.sin"(%x) : (tensor<f32>) -> tensor<f32>
  %first = "gk.gradients"(%y, %a, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  %second = "gk.gradients"(%first, %b, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %second : tensor<f32>
}
