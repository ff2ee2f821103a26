// RUN: graphkiln opt %s -p cse --verify-each | filecheck %s

// CHECK-LABEL: func.func @chains_merge
// CHECK-NEXT: %0 = "prim.neg"
// CHECK-NEXT: %1 = "prim.exp"
// CHECK-NEXT: return %1, %1
func.func @chains_merge(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0 = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
  %1 = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
  %2 = "prim.exp"(%0) : (tensor<f32>) -> tensor<f32>
  %3 = "prim.exp"(%1) : (tensor<f32>) -> tensor<f32>
  return %2, %3 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @the_two_zeros_and_host_calls_differ
// CHECK: return %0, %1, %2, %3
func.func @the_two_zeros_and_host_calls_differ() -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) {
  %0 = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "prim.constant"() {value = dense<-0.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "prim.host"() {handler = "py_func"} : () -> tensor<f32>
  %3 = "prim.host"() {handler = "py_func"} : () -> tensor<f32>
  return %0, %1, %2, %3 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_branch_sees_outwards_only
// CHECK-NEXT: %0 = "prim.neg"
// CHECK-NEXT: "prim.case"
// CHECK-NEXT: "prim.exp"(%0)
// CHECK: "prim.exp"(%0)
// CHECK: return
func.func @a_branch_sees_outwards_only(%i: tensor<i32>, %x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0 = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
  %1 = "prim.case"(%i) ({
    %3 = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    %4 = "prim.exp"(%3) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%4) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  %2 = "prim.exp"(%0) : (tensor<f32>) -> tensor<f32>
  return %1, %2 : tensor<f32>, tensor<f32>
}
