// RUN: graphkiln opt %s -p expand-cubes,dce --verify-each | filecheck %s

// CHECK-LABEL: func.func @cube
// CHECK-NEXT: %0 = "prim.mul"(%arg0, %arg0)
// CHECK-NEXT: %1 = "prim.mul"(%0, %arg0)
// CHECK-NEXT: return %1
func.func @cube(%x: tensor<2xf32>) -> tensor<2xf32> {
  %three = "prim.constant"() {value = dense<3.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "prim.pow"(%x, %three) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func.func @before_a_floor(
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.pow"(%arg0, %[[THREE]])
// CHECK-NEXT: %[[V1:.*]] = "prim.floor"(%[[V0]])
// CHECK-NEXT: return %[[V1]] :
func.func @before_a_floor(%x: tensor<2xf32>) -> tensor<2xf32> {
  %three = "prim.constant"() {value = dense<3.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "prim.pow"(%x, %three) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %1 = "prim.floor"(%0) : (tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: func.func @strict(
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.pow"(%arg0, %[[THREE]])
// CHECK-NEXT: return %[[V0]] :
func.func @strict(%x: tensor<2xf32>) -> tensor<2xf32> attributes {gk.numerics = "strict"} {
  %three = "prim.constant"() {value = dense<3.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "prim.pow"(%x, %three) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: func.func @an_integer_cube_is_exact_even_when_strict(
// CHECK-NEXT: %[[SQUARE:.*]] = "prim.mul"(%arg0, %arg0)
// CHECK-NEXT: %[[CUBE:.*]] = "prim.mul"(%[[SQUARE]], %arg0)
// CHECK-NEXT: return %[[CUBE]] :
func.func @an_integer_cube_is_exact_even_when_strict(%x: tensor<i32>) -> tensor<i32> attributes {gk.numerics = "strict"} {
  %three = "prim.constant"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %y = "prim.pow"(%x, %three) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %y : tensor<i32>
}

// CHECK-LABEL: func.func @sixteen_bits_would_round_twice(
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.pow"(%arg0, %[[THREE]])
// CHECK-NEXT: return %[[Y]] :
func.func @sixteen_bits_would_round_twice(%x: tensor<f16>) -> tensor<f16> {
  %three = "prim.constant"() {value = dense<3.0> : tensor<f16>} : () -> tensor<f16>
  %y = "prim.pow"(%x, %three) : (tensor<f16>, tensor<f16>) -> tensor<f16>
  return %y : tensor<f16>
}

// CHECK-LABEL: func.func @only_some_exponents_are_three(
// CHECK-NEXT: %[[EXPONENTS:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.pow"(%arg0, %[[EXPONENTS]])
// CHECK-NEXT: return %[[Y]] :
func.func @only_some_exponents_are_three(%x: tensor<2xf32>) -> tensor<2xf32> {
  %exponents = "prim.constant"() {value = dense<[3.0, 4.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %y = "prim.pow"(%x, %exponents) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
