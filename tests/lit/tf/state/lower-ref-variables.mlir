// RUN: graphkiln opt %s -p lower-ref-variables --verify-each --split-input-file --verify-diagnostics | filecheck %s

// The Identity comes before the update, but shares the variable's buffer.
// CHECK-LABEL: func.func @a_reference_is_read_where_it_is_used
// CHECK-NEXT: %0 = "tf.VarHandleOp"() {{.*}}shared_name = "v"
// CHECK-NEXT: "tf.AssignAddVariableOp"(%0, %arg0)
// CHECK-NEXT: %1 = "tf.ReadVariableOp"(%0)
// CHECK-NEXT: %2 = "tf.Neg"(%1)
// CHECK-NEXT: %3 = "tf.ReadVariableOp"(%0)
// CHECK-NEXT: return %2, %3
func.func @a_reference_is_read_where_it_is_used(%x: tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %v = "tf.VariableV2"() <{shape = #tf_type.shape<2>}> : () -> tensor<*xf32> loc("v")
  %read = "tf.Identity"(%v) : (tensor<*xf32>) -> tensor<*xf32>
  %sum = "tf.AssignAdd"(%v, %x) : (tensor<*xf32>, tensor<2xf32>) -> tensor<*xf32>
  %0 = "tf.Neg"(%read) : (tensor<*xf32>) -> tensor<*xf32>
  return %0, %sum : tensor<*xf32>, tensor<*xf32>
}

// -----

func.func @no_twin() -> tensor<*xf32> {
  %v = "tf.VariableV2"() <{shape = #tf_type.shape<2>}> : () -> tensor<*xf32> loc("v")
  // expected-error@+1 {{DestroyTemporaryVariable on a reference variable is not supported}}
  %0 = "tf.DestroyTemporaryVariable"(%v) <{var_name = "v"}> : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
