// RUN: graphkiln opt %s --split-input-file -p 'fuse{max-ops=1}' | filecheck %s

// CHECK-LABEL: func.func @a_long_chain_is_cut
// CHECK-NEXT: [[E:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[X:%[a-z0-9]+]] = "prim.exp"
// CHECK-NEXT: "prim.yield"([[X]])
// CHECK: "loop.kernel"([[E]])
// CHECK: [[A:%[a-z0-9]+]] = "prim.abs"
// CHECK-NEXT: "prim.tanh"([[A]])
func.func @a_long_chain_is_cut(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "prim.exp"(%arg0) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "prim.abs"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "prim.tanh"(%1) : (tensor<8xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_dot_waits_for_its_target
// CHECK-NEXT: [[P:%[a-z0-9]+]] = "prim.dot"(%arg0, %arg1)
// CHECK-NEXT: "loop.kernel"([[P]])
func.func @a_dot_waits_for_its_target(%arg0: tensor<4x8xf32>, %arg1: tensor<8x8xf32>) -> tensor<4x8xf32> {
  %0 = "prim.dot"(%arg0, %arg1) : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %1 = "prim.abs"(%0) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %1 : tensor<4x8xf32>
}
