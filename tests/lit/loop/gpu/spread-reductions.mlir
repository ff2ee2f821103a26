// RUN: graphkiln opt %s --split-input-file -p spread-reductions --verify-each | filecheck %s

// CHECK-LABEL: func.func @columns_are_summed_in_parts_in_f32
// CHECK-NOT: "prim.pad"
// CHECK: "prim.reduce"{{.*}}loop.apart{{.*}}(tensor<32x32x4xf32>) -> tensor<32x4xf32>
// CHECK-NEXT: "prim.reduce"
// CHECK-NEXT: "prim.cast"
func.func @columns_are_summed_in_parts_in_f32(%arg0: tensor<1024x4xf16>) -> tensor<4xf16> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<1024x4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// -----

// CHECK-LABEL: func.func @a_block_is_enough_for_a_row
// CHECK-NEXT: "prim.reduce"(%arg0) {axes = [1], combine = "add"}
// CHECK-NEXT: return
func.func @a_block_is_enough_for_a_row(%arg0: tensor<4x1024xf32>) -> tensor<4xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "add"} : (tensor<4x1024xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @a_long_reduction_is_kept_out_of_another
// CHECK-NEXT: "prim.reduce"{{.*}}loop.apart
// CHECK-NOT: loop.apart
// CHECK: return
func.func @a_long_reduction_is_kept_out_of_another(%arg0: tensor<100x1024xf32>) -> tensor<f32> {
  %0 = "prim.reduce"(%arg0) {axes = [1], combine = "add"} : (tensor<100x1024xf32>) -> tensor<100xf32>
  %1 = "prim.exp"(%0) : (tensor<100xf32>) -> tensor<100xf32>
  %2 = "prim.reduce"(%1) {axes = [0], combine = "max"} : (tensor<100xf32>) -> tensor<f32>
  return %2 : tensor<f32>
}
