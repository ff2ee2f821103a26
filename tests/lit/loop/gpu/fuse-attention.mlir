// RUN: graphkiln opt %s --split-input-file -p fuse-attention --verify-each | filecheck %s

// CHECK-LABEL: func.func @masked_attention
// CHECK-NEXT: "loop.attention"(%arg0, %arg1, %arg2, %arg3) {steps = {{.*}}"add", 2, 1, f32
// CHECK-NEXT: return
func.func @masked_attention(%q: tensor<4x8xf32>, %k: tensor<8x4xf32>, %v: tensor<4x8xf32>, %mask: tensor<4x4xf32>) -> (tensor<4x8xf32>) {
  %0 = "prim.dot"(%q, %k) : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
  %1 = "prim.add"(%mask, %0) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = "prim.reduce"(%1) {axes = [1], combine = "max_number"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %3 = "prim.reshape"(%2) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %4 = "prim.broadcast"(%3) {shape = [4, 4]} : (tensor<4x1xf32>) -> tensor<4x4xf32>
  %5 = "prim.sub"(%1, %4) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %6 = "prim.exp"(%5) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %7 = "prim.reduce"(%6) {axes = [1], combine = "add"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %8 = "prim.reshape"(%7) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %9 = "prim.broadcast"(%8) {shape = [4, 4]} : (tensor<4x1xf32>) -> tensor<4x4xf32>
  %10 = "prim.div"(%6, %9) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %11 = "prim.dot"(%10, %v) : (tensor<4x4xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %11 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_softmax_down_the_columns_is_not_attention
// CHECK-NOT: "loop.attention"
// CHECK: return
func.func @a_softmax_down_the_columns_is_not_attention(%q: tensor<4x8xf32>, %k: tensor<8x4xf32>, %v: tensor<4x8xf32>, %mask: tensor<4x4xf32>) -> (tensor<4x8xf32>) {
  %0 = "prim.dot"(%q, %k) : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
  %1 = "prim.add"(%mask, %0) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = "prim.reduce"(%1) {axes = [0], combine = "max_number"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %3 = "prim.reshape"(%2) {shape = [1, 4]} : (tensor<4xf32>) -> tensor<1x4xf32>
  %4 = "prim.broadcast"(%3) {shape = [4, 4]} : (tensor<1x4xf32>) -> tensor<4x4xf32>
  %5 = "prim.sub"(%1, %4) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %6 = "prim.exp"(%5) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %7 = "prim.reduce"(%6) {axes = [0], combine = "add"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %8 = "prim.reshape"(%7) {shape = [1, 4]} : (tensor<4xf32>) -> tensor<1x4xf32>
  %9 = "prim.broadcast"(%8) {shape = [4, 4]} : (tensor<1x4xf32>) -> tensor<4x4xf32>
  %10 = "prim.div"(%6, %9) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %11 = "prim.dot"(%10, %v) : (tensor<4x4xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %11 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: func.func @scores_that_are_needed_stay
// CHECK-NOT: "loop.attention"
// CHECK: return
func.func @scores_that_are_needed_stay(%q: tensor<4x8xf32>, %k: tensor<8x4xf32>, %v: tensor<4x8xf32>, %mask: tensor<4x4xf32>) -> (tensor<4x8xf32>, tensor<4x4xf32>) {
  %0 = "prim.dot"(%q, %k) : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
  %1 = "prim.add"(%mask, %0) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = "prim.reduce"(%1) {axes = [1], combine = "max_number"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %3 = "prim.reshape"(%2) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %4 = "prim.broadcast"(%3) {shape = [4, 4]} : (tensor<4x1xf32>) -> tensor<4x4xf32>
  %5 = "prim.sub"(%1, %4) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %6 = "prim.exp"(%5) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %7 = "prim.reduce"(%6) {axes = [1], combine = "add"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %8 = "prim.reshape"(%7) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %9 = "prim.broadcast"(%8) {shape = [4, 4]} : (tensor<4x1xf32>) -> tensor<4x4xf32>
  %10 = "prim.div"(%6, %9) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %11 = "prim.dot"(%10, %v) : (tensor<4x4xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %11, %1 : tensor<4x8xf32>, tensor<4x4xf32>
}
