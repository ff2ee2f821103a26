// RUN: graphkiln opt %s -p auto-mixed-precision --split-input-file | filecheck %s
// RUN: graphkiln opt %s -p 'auto-mixed-precision{dtype=bfloat16 infer-follows-allow=false clear=Exp}' --split-input-file \
// RUN:   | filecheck %s --check-prefix=EDITED
// RUN: not graphkiln opt %s -p 'auto-mixed-precision{allow=Exp deny=Exp}' --split-input-file 2>&1 | filecheck %s --check-prefix=TWICE
// TWICE: error: Op lists have conflicting entries: Exp is in both allow and deny

// A value is cast once, however often it is used, and the result keeps its type.
// CHECK-LABEL: func.func @infer_follows_allow
// CHECK-NEXT: %0 = "tf.Cast"(%arg0) {{.*}} -> tensor<2x2xf16>
// CHECK-NEXT: %1 = "tf.MatMul"(%0, %0)
// CHECK-NEXT: %2 = "tf.Tanh"(%1) : (tensor<2x2xf16>)
// CHECK-NEXT: %3 = "tf.Cast"(%2) {{.*}} -> tensor<2x2xf32>
// CHECK-NEXT: %4 = "tf.Identity"(%3)
// EDITED-LABEL: func.func @infer_follows_allow
// EDITED: "tf.MatMul"{{.*}} -> tensor<2x2xbf16>
// EDITED: "tf.Tanh"{{.*}} -> tensor<2x2xf32>
func.func @infer_follows_allow(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = "tf.Tanh"(%0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = "tf.Identity"(%1) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: func.func @deny_reaches_infer_but_not_clear
// CHECK: "tf.Exp"{{.*}} -> tensor<2x2xf32>
// CHECK: "tf.AddV2"{{.*}} -> tensor<2x2xf32>
// CHECK: "tf.Relu"{{.*}} -> tensor<2x2xf16>
// EDITED-LABEL: func.func @deny_reaches_infer_but_not_clear
// EDITED: "tf.Exp"{{.*}} -> tensor<2x2xbf16>
// EDITED: "tf.AddV2"{{.*}} -> tensor<2x2xbf16>
func.func @deny_reaches_infer_but_not_clear(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = "tf.Exp"(%0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = "tf.AddV2"(%1, %0) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %3 = "tf.Relu"(%2) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %4 = "tf.MatMul"(%3, %3) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %5 = "tf.Identity"(%4) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %5 : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: func.func @statistics_stay_float32
// CHECK: "tf.FusedBatchNormV2"{{.*}} : (tensor<*xf16>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<*xf16>, tensor<2xf32>,
func.func @statistics_stay_float32(%x: tensor<*xf32>, %v: tensor<2xf32>) -> tensor<*xf32> {
  %0 = "tf.Conv2D"(%x, %x) <{padding = "SAME", strides = [1, 1, 1, 1]}> : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %1:5 = "tf.FusedBatchNorm"(%0, %v, %v, %v, %v) : (tensor<*xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<*xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>)
  %2 = "tf.Identity"(%1#0) : (tensor<*xf32>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @nothing_converts
// CHECK-NOT: f16
func.func @nothing_converts(%x: tensor<2x2xf32>, %wide: tensor<2x2xf64>) -> tensor<2x2xf32> {
  %double = "tf.MatMul"(%wide, %wide) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
  %disabled = "tf.MatMul"(%x, %x) {_AutoMixedPrecisionScopeInclude = false} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc("first/MatMul")
  %gradient = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc("gradients/first/MatMul_grad/MatMul_1")
  %taped = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc("gradient_tape/first/MatMul_1")
  %called = "tf.PartitionedCall"(%x) <{f = @square}> {_AutoMixedPrecisionScopeInclude = false} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %fetched = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %fetched : tensor<2x2xf32>
}
func.func private @square(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "tf.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}
