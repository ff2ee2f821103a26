// RUN: graphkiln opt %s -p quantize,dce --verify-each --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @each_row_gets_a_scale
// CHECK: "prim.reduce"({{.*}}axes = [1], combine = "max"
// CHECK: "prim.reciprocal"
// CHECK: %[[X:.*]] = "prim.saturate"({{.*}}dtype = ui8
// CHECK: %[[W:.*]] = "prim.constant"() {value = dense<{{\[\[}}127, 32], [-64, -127]]> : tensor<2x2xi8>}
// CHECK: "prim.dot"(%[[X]], %[[W]]) {accumulate = i32}
// CHECK: [8064, -12160]
func.func @each_row_gets_a_scale(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %w = "prim.constant"() {value = dense<[[127.0, 1.0], [-64.0, -4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %0 = "prim.dot"(%x, %w) {precision = ["int8"]} : (tensor<4x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// -----

// The bias, the ReLU and both scales are one multiply-add.
// CHECK-LABEL: func.func @two_calibrated_layers
// CHECK: %[[SUMS:.*]] = "prim.dot"
// CHECK-NEXT: %[[WIDE:.*]] = "prim.cast"(%[[SUMS]])
// CHECK-NOT: "prim.{{add|mul|max}}"
// CHECK: %[[SCALED:.*]] = "prim.fma"(%[[WIDE]],
// CHECK-NEXT: %[[BYTES:.*]] = "prim.saturate"(%[[SCALED]]) {dtype = ui8}
// CHECK: "prim.dot"(%[[BYTES]],
func.func @two_calibrated_layers(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = "prim.constant"() {value = dense<[[1.0, 2.0], [3.0, -4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %bias = "prim.constant"() {value = dense<[[1.0, 2.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %zero = "prim.constant"() {value = dense<0.0> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %0 = "prim.dot"(%x, %w) {precision = ["int8-calibrated", dense<[[-1.0, -1.0], [1.0, 2.0], [0.0, 0.0]]> : tensor<3x2xf32>]} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %1 = "prim.add"(%0, %bias) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %2 = "prim.max"(%1, %zero) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %3 = "prim.dot"(%2, %w) {precision = ["int8-calibrated", dense<[[0.0, 0.0], [8.0, 9.0], [1.0, 1.0]]> : tensor<3x2xf32>]} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %3 : tensor<1x2xf32>
}

// -----

// CHECK-LABEL: func.func @a_clamp_inside_the_range_stays
// CHECK: "prim.fma"
// CHECK: "prim.min"
// CHECK-NEXT: "prim.saturate"
func.func @a_clamp_inside_the_range_stays(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %six = "prim.constant"() {value = dense<6.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.min"(%x, %six) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.dot"(%0, %six) {precision = ["int8-calibrated", dense<[[0.0], [6.1], [1.0]]> : tensor<3x1xf32>]} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}

// -----

// CHECK-LABEL: func.func @a_residual_reads_the_stored_bytes
// CHECK: %[[BYTES:.*]] = "prim.saturate"
// CHECK: "prim.dot"(%[[BYTES]],
// CHECK: "prim.cast"(%[[BYTES]]) {dtype = f32}
// CHECK-NOT: "prim.add"
func.func @a_residual_reads_the_stored_bytes(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.tanh"(%x) : (tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.dot"(%0, %w) {precision = ["int8-stored", dense<[[-1.0], [1.0], [0.0]]> : tensor<3x1xf32>]} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.add"(%1, %0) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %2 : tensor<1x1xf32>
}

// -----

// Only the first is a GELU's, whose small values do not matter.
// CHECK-LABEL: func.func @error_functions
// CHECK-NOT: "prim.erf"
// CHECK: accumulate = i32
// CHECK: "prim.erf"
func.func @error_functions(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.erf"(%x) : (tensor<1x1xf32>) -> tensor<1x1xf32>
  %gated = "prim.mul"(%0, %x) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.dot"(%gated, %w) {precision = ["int16"]} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.erf"(%1) : (tensor<1x1xf32>) -> tensor<1x1xf32>
  %3 = "prim.dot"(%2, %w) {precision = ["int16"]} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %3 : tensor<1x1xf32>
}

// -----

// CHECK-LABEL: func.func @weights_that_are_not_constant
// CHECK-NEXT: "prim.dot"(%arg0, %arg0) :
func.func @weights_that_are_not_constant(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "prim.dot"(%x, %x) {precision = ["int8"]} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// -----

func.func @no_ranges(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // expected-error@+1 {{the precision 'int8-calibrated' needs ranges}}
  %0 = "prim.dot"(%x, %x) {precision = ["int8-calibrated"]} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// -----

func.func @unknown(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // expected-error@+1 {{there is no precision 'int9'}}
  %0 = "prim.dot"(%x, %x) {precision = ["int9"]} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}
