// RUN: graphkiln opt %s -p 'auto-mixed-precision{dtype=int8 keep-float32=kept}' --verify-each | filecheck %s
// RUN: graphkiln opt %s -p 'auto-mixed-precision{dtype=f16 weights-only},tf-to-prim' | filecheck %s --check-prefix=PRIM

// No type changes, so a fetched product is marked too.
// CHECK: "tf.Gather"(%arg1, %arg0) :
// CHECK-NEXT: "tf.MatMul"(%0, %arg1) :
// CHECK-NEXT: "tf.MatMul"(%1, %arg1) {_gk_precision = "int8"} : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
// PRIM: "prim.gather"{{.*}}precision = ["float16-weights"]
// PRIM-COUNT-2: "prim.dot"{{.*}}precision = ["float16-weights"]
func.func @main(%ids: tensor<2xi32>, %w: tensor<8x8xf32>) -> tensor<2x8xf32> {
  %0 = "tf.Gather"(%w, %ids) : (tensor<8x8xf32>, tensor<2xi32>) -> tensor<2x8xf32>
  %1 = "tf.MatMul"(%0, %w) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32> loc(fused["MatMul:", "kept"])
  %2 = "tf.MatMul"(%1, %w) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
  return %2 : tensor<2x8xf32>
}
