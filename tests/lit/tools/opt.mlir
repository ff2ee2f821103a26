// RUN: graphkiln opt %s --generic | graphkiln opt - | filecheck %s
// RUN: graphkiln opt %s -p flatten-graph,inline --print-after-all --timing -o %t 2>&1 | filecheck %s --check-prefix=DUMP
// RUN: graphkiln opt --list-passes | filecheck %s --check-prefix=LIST
// RUN: not graphkiln opt %s -p inlin 2>&1 | filecheck %s --check-prefix=TYPO

// CHECK: func.func @main(%arg0: tensor<2xf32>) -> tensor<2xf32> {
// CHECK-NEXT: %0 = "tf.Neg"(%arg0) : (tensor<2xf32>) -> tensor<2xf32>
// CHECK-NEXT: return %0 : tensor<2xf32>

// DUMP: IR Dump After flatten-graph
// DUMP: "tf.Neg"
// DUMP: IR Dump After inline
// DUMP: ms runs pass
// DUMP-NEXT: 1 flatten-graph
// DUMP-NEXT: 1 inline
// DUMP-NEXT: 2 total

// LIST: flatten-graph Replace each `tf.graph`
// LIST: Pipelines:
// LIST: tf-standard-pipeline

// TYPO: error: Invalid pass_pipeline: no pass or pipeline is named 'inlin'; did you mean inline
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
