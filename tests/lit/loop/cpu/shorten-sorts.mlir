// RUN: graphkiln opt %s --split-input-file -p shorten-sorts | filecheck %s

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
// CHECK-NEXT: [[ORDER:%[a-z0-9]+]] = "prim.argsort"(%arg0)
// CHECK-NEXT: "prim.slice"([[ORDER]])
func.func @another_part_needs_the_sort(%arg0: tensor<2x50xf32>) -> tensor<2x3xi64> {
  %0 = "prim.argsort"(%arg0) {descending = true} : (tensor<2x50xf32>) -> tensor<2x50xi64>
  %1 = "prim.slice"(%0) {shape = [2, 3], start = [0, 1], step = [1, 1]} : (tensor<2x50xi64>) -> tensor<2x3xi64>
  return %1 : tensor<2x3xi64>
}

// -----

// CHECK-LABEL: func.func @half_of_a_row_is_sorted_whole
// CHECK-NEXT: [[ORDER:%[a-z0-9]+]] = "prim.argsort"(%arg0)
// CHECK-NEXT: "prim.slice"([[ORDER]])
func.func @half_of_a_row_is_sorted_whole(%arg0: tensor<2x50xf32>) -> tensor<2x25xi64> {
  %0 = "prim.argsort"(%arg0) {descending = false} : (tensor<2x50xf32>) -> tensor<2x50xi64>
  %1 = "prim.slice"(%0) {shape = [2, 25], start = [0, 0], step = [1, 1]} : (tensor<2x50xi64>) -> tensor<2x25xi64>
  return %1 : tensor<2x25xi64>
}

// -----

// CHECK-LABEL: func.func @a_sort_with_another_reader_stays
// CHECK-NEXT: [[ORDER:%[a-z0-9]+]] = "prim.argsort"(%arg0)
// CHECK-NEXT: "prim.slice"([[ORDER]])
func.func @a_sort_with_another_reader_stays(%arg0: tensor<2x50xf32>) -> (tensor<2x3xi64>, tensor<2x50xi64>) {
  %0 = "prim.argsort"(%arg0) {descending = false} : (tensor<2x50xf32>) -> tensor<2x50xi64>
  %1 = "prim.slice"(%0) {shape = [2, 3], start = [0, 0], step = [1, 1]} : (tensor<2x50xi64>) -> tensor<2x3xi64>
  return %1, %0 : tensor<2x3xi64>, tensor<2x50xi64>
}
