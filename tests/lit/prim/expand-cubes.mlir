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

// CHECK-LABEL: func.func @before_a_floor
// CHECK: "prim.pow"
func.func @before_a_floor(%x: tensor<2xf32>) -> tensor<2xf32> {
  %three = "prim.constant"() {value = dense<3.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "prim.pow"(%x, %three) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %1 = "prim.floor"(%0) : (tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: func.func @strict
// CHECK: "prim.pow"
func.func @strict(%x: tensor<2xf32>) -> tensor<2xf32> attributes {gk.numerics = "strict"} {
  %three = "prim.constant"() {value = dense<3.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "prim.pow"(%x, %three) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
