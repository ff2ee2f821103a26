// RUN: graphkiln opt %s --split-input-file -p fuse-attention | filecheck %s

// CHECK-LABEL: func.func @masked_attention
// CHECK-NEXT: [[Y:%[a-z0-9]+]] = "loop.attention"(%arg0, %arg1, %arg2, %arg3) {accumulate = f32, steps = {{.*}}"add", 2, 1, f32]]}
// CHECK-NEXT: return [[Y]]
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
// CHECK-NEXT: "prim.dot"(%arg0, %arg1)
// CHECK: [[WEIGHTS:%[a-z0-9]+]] = "prim.div"
// CHECK-NEXT: "prim.dot"([[WEIGHTS]], %arg2)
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
// CHECK: [[SCORES:%[a-z0-9]+]] = "prim.add"
// CHECK: [[Y:%[a-z0-9]+]] = "prim.dot"(%{{[0-9]+}}, %arg2)
// CHECK-NEXT: return [[Y]], [[SCORES]]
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

// -----

// CHECK-LABEL: func.func @a_head_of_more_than_128_features_is_too_wide
// CHECK-NEXT: "prim.dot"(%arg0, %arg1)
// CHECK: [[WEIGHTS:%[a-z0-9]+]] = "prim.div"
// CHECK-NEXT: "prim.dot"([[WEIGHTS]], %arg2)
func.func @a_head_of_more_than_128_features_is_too_wide(%arg0: tensor<4x129xf32>, %arg1: tensor<129x4xf32>, %arg2: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<4x129xf32>, tensor<129x4xf32>) -> tensor<4x4xf32>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "max_number"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %2 = "prim.reshape"(%1) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %3 = "prim.broadcast"(%2) {shape = [4, 4]} : (tensor<4x1xf32>) -> tensor<4x4xf32>
  %4 = "prim.sub"(%0, %3) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %5 = "prim.exp"(%4) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %6 = "prim.reduce"(%5) {axes = [1], combine = "add"} : (tensor<4x4xf32>) -> tensor<4xf32>
  %7 = "prim.reshape"(%6) {shape = [4, 1]} : (tensor<4xf32>) -> tensor<4x1xf32>
  %8 = "prim.broadcast"(%7) {shape = [4, 4]} : (tensor<4x1xf32>) -> tensor<4x4xf32>
  %9 = "prim.div"(%5, %8) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %10 = "prim.dot"(%9, %arg2) : (tensor<4x4xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %10 : tensor<4x8xf32>
}
