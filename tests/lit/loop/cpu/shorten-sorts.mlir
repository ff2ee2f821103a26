// RUN: graphkiln opt %s --split-input-file -p shorten-sorts --verify-each | filecheck %s

// CHECK-LABEL: func.func @the_front_is_selected
// CHECK-NOT: "prim.argsort"
// CHECK: "loop.top"(%arg0) {count = 3 : i64, descending = true}
func.func @the_front_is_selected(%arg0: tensor<2x50xf32>) -> tensor<2x3xi64> {
  %0 = "prim.argsort"(%arg0) {descending = true} : (tensor<2x50xf32>) -> tensor<2x50xi64>
  %1 = "prim.slice"(%0) {shape = [2, 3], start = [0, 0], step = [1, 1]} : (tensor<2x50xi64>) -> tensor<2x3xi64>
  return %1 : tensor<2x3xi64>
}

// -----

// CHECK-LABEL: func.func @another_part_needs_the_sort
// CHECK: "prim.argsort"
// CHECK-NOT: "loop.top"
func.func @another_part_needs_the_sort(%arg0: tensor<2x50xf32>) -> tensor<2x3xi64> {
  %0 = "prim.argsort"(%arg0) {descending = true} : (tensor<2x50xf32>) -> tensor<2x50xi64>
  %1 = "prim.slice"(%0) {shape = [2, 3], start = [0, 1], step = [1, 1]} : (tensor<2x50xi64>) -> tensor<2x3xi64>
  return %1 : tensor<2x3xi64>
}
