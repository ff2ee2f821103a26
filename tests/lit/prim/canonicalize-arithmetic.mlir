// RUN: graphkiln opt %s -p canonicalize --verify-each | filecheck %s

// CHECK-LABEL: func.func @neutral_operands
// CHECK-NEXT: return %arg0
func.func @neutral_operands(%x: tensor<f32>) -> tensor<f32> {
  %one = "prim.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %minus_zero = "prim.constant"() {value = dense<-0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.mul"(%one, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "prim.div"(%0, %one) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = "prim.sub"(%1, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %3 = "prim.add"(%2, %minus_zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %3 : tensor<f32>
}

// CHECK-LABEL: func.func @zero_changes_signs_and_nans
// CHECK: "prim.add"(%arg0
// CHECK: "prim.mul"(%arg0
// CHECK: "prim.sub"(%arg0, %arg0)
func.func @zero_changes_signs_and_nans(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.add"(%x, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "prim.mul"(%x, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = "prim.sub"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @integer_zero
// CHECK-NEXT: %0 = "prim.constant"
// CHECK-NEXT: return %arg0, %0
func.func @integer_zero(%x: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.add"(%x, %zero) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %1 = "prim.mul"(%x, %zero) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %0, %1 : tensor<i32>, tensor<i32>
}

// CHECK-LABEL: func.func @only_a_power_of_two_has_an_exact_reciprocal
// CHECK: [[EIGHTH:%[0-9]+]] = "prim.constant"() {value = dense<1.250000e-01>
// CHECK-NEXT: "prim.mul"(%arg0, [[EIGHTH]])
// CHECK-NEXT: "prim.div"(%arg0
func.func @only_a_power_of_two_has_an_exact_reciprocal(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %eight = "prim.constant"() {value = dense<8.0> : tensor<f32>} : () -> tensor<f32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.div"(%x, %eight) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "prim.div"(%x, %three) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_cast_that_rounds_stays
// CHECK-NEXT: %0 = "prim.cast"(%arg0) {dtype = f16}
// CHECK-NEXT: %1 = "prim.cast"(%0) {dtype = f32}
// CHECK-NEXT: return %1
func.func @a_cast_that_rounds_stays(%x: tensor<f32>) -> tensor<f32> {
  %0 = "prim.cast"(%x) {dtype = f64} : (tensor<f32>) -> tensor<f64>
  %1 = "prim.cast"(%0) {dtype = f32} : (tensor<f64>) -> tensor<f32>
  %2 = "prim.cast"(%1) {dtype = f16} : (tensor<f32>) -> tensor<f16>
  %3 = "prim.cast"(%2) {dtype = f32} : (tensor<f16>) -> tensor<f32>
  return %3 : tensor<f32>
}

// CHECK-LABEL: func.func @computes_before_broadcasting
// CHECK-NEXT: %0 = "prim.exp"(%arg0) : (tensor<4xf32>)
// CHECK-NEXT: %1 = "prim.broadcast"(%0) {shape = [100, 4]}
func.func @computes_before_broadcasting(%x: tensor<4xf32>) -> tensor<100x4xf32> {
  %0 = "prim.broadcast"(%x) {shape = [100, 4]} : (tensor<4xf32>) -> tensor<100x4xf32>
  %1 = "prim.exp"(%0) : (tensor<100x4xf32>) -> tensor<100x4xf32>
  return %1 : tensor<100x4xf32>
}

// CHECK-LABEL: func.func @constants_fold
// CHECK-NEXT: %0 = "prim.constant"() {value = dense<[1.000000e+00, 4.000000e+00]>
// CHECK-NEXT: return %0
func.func @constants_fold() -> tensor<2xf32> {
  %0 = "prim.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "prim.mul"(%0, %0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
