// RUN: graphkiln opt %s -p cse --verify-each | filecheck %s

// CHECK-LABEL: func.func @chains_merge(
// CHECK-NEXT: %[[NEG:.*]] = "prim.neg"(%arg0)
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%[[NEG]])
// CHECK-NEXT: return %[[EXP]], %[[EXP]] :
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

// CHECK-LABEL: func.func @attributes_and_the_order_of_operands_count(
// CHECK-NEXT: %[[A:.*]] = "prim.sub"(%arg0, %arg1)
// CHECK-NEXT: %[[B:.*]] = "prim.sub"(%arg1, %arg0)
// CHECK-NEXT: %[[ROWS:.*]] = "prim.reduce"(%arg0)
// CHECK-NEXT: %[[COLUMNS:.*]] = "prim.reduce"(%arg0)
// CHECK-NEXT: return %[[A]], %[[B]], %[[ROWS]], %[[COLUMNS]] :
func.func @attributes_and_the_order_of_operands_count(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %a = "prim.sub"(%x, %y) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %b = "prim.sub"(%y, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %rows = "prim.reduce"(%x) {axes = [0], combine = "add"} : (tensor<2x2xf32>) -> tensor<2xf32>
  %columns = "prim.reduce"(%x) {axes = [1], combine = "add"} : (tensor<2x2xf32>) -> tensor<2xf32>
  return %a, %b, %rows, %columns : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: func.func @a_repeated_check_goes_whatever_its_message(
// CHECK-NEXT: "prim.check"(%arg0) {{.*}}message = ["first"]
// CHECK-NEXT: "prim.check"(%arg1)
// CHECK-NEXT: return
func.func @a_repeated_check_goes_whatever_its_message(%p: tensor<i1>, %q: tensor<i1>) {
  "prim.check"(%p) {error = "InvalidArgumentError", message = ["first"]} : (tensor<i1>) -> ()
  "prim.check"(%p) {error = "InvalidArgumentError", message = ["again"]} : (tensor<i1>) -> ()
  "prim.check"(%q) {error = "InvalidArgumentError", message = ["first"]} : (tensor<i1>) -> ()
  return
}

// CHECK-LABEL: func.func @a_check_in_a_branch_does_not_cover_what_follows(
// CHECK-NEXT: "prim.case"(%arg0)
// CHECK-NEXT: "prim.check"(%arg1)
// CHECK-NEXT: "prim.yield"()
// CHECK-NEXT: }, {
// CHECK-NEXT: "prim.yield"()
// CHECK-NEXT: })
// CHECK-NEXT: "prim.check"(%arg1)
// CHECK-NEXT: return
func.func @a_check_in_a_branch_does_not_cover_what_follows(%i: tensor<i32>, %p: tensor<i1>) {
  "prim.case"(%i) ({
    "prim.check"(%p) {error = "InvalidArgumentError", message = ["no"]} : (tensor<i1>) -> ()
    "prim.yield"() : () -> ()
  }, {
    "prim.yield"() : () -> ()
  }) : (tensor<i32>) -> ()
  "prim.check"(%p) {error = "InvalidArgumentError", message = ["no"]} : (tensor<i1>) -> ()
  return
}

// Each can then be filled in place.
// CHECK-LABEL: func.func @new_lists_stay_apart(
// CHECK-NEXT: %[[A:.*]] = "prim.list_new"()
// CHECK-NEXT: %[[B:.*]] = "prim.list_new"()
// CHECK-NEXT: return %[[A]], %[[B]] :
func.func @new_lists_stay_apart() -> (!gk.list<2, tensor<f32>, vacant>, !gk.list<2, tensor<f32>, vacant>) {
  %a = "prim.list_new"() {element = tensor<f32>, length = 2} : () -> !gk.list<2, tensor<f32>, vacant>
  %b = "prim.list_new"() {element = tensor<f32>, length = 2} : () -> !gk.list<2, tensor<f32>, vacant>
  return %a, %b : !gk.list<2, tensor<f32>, vacant>, !gk.list<2, tensor<f32>, vacant>
}
