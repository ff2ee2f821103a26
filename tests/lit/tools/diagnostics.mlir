// RUN: not graphkiln opt %s --split-input-file -o %t.out 2>&1 | filecheck %s --strict-whitespace
// RUN: not ls %t.out
// RUN: not graphkiln opt %s --split-input-file --verify-diagnostics 2>&1 | filecheck %s --check-prefix=VERIFY

// CHECK: diagnostics.mlir:10:19: error: syntax error: unexpected
// CHECK-NEXT: {{^  }}%0 = "tf.Neg"(%x{{;}}
// CHECK-NEXT: {{^ {18}\^$}}
// VERIFY: diagnostics.mlir:10:19: error: syntax error
func.func @unexpected(%x: tensor<f32>) {
  %0 = "tf.Neg"(%x; %x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

// CHECK: diagnostics.mlir:20:8: error: Neg has 1 operands (x), got 0
// VERIFY-NOT: Neg has
func.func @expected() {
  // expected-error@below {{Neg has 1 operands}}
  %0 = "tf.Neg"() : () -> tensor<f32>
  return
}

// -----

// VERIFY: diagnostics.mlir:27:1: error: expected error "trouble" was not produced
func.func @fine() {  // expected-error {{trouble}}
  return
}
