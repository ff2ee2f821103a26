// RUN: graphkiln opt %s -p dce --verify-each | filecheck %s

// CHECK-LABEL: func.func @effects_stay(
// CHECK-NEXT: %[[NOT_P:.*]] = "prim.not"(%arg0)
// CHECK-NEXT: "prim.check"(%[[NOT_P]])
// CHECK-NEXT: "prim.host"() {handler = "py_func"}
// CHECK-NEXT: return
func.func @effects_stay(%p: tensor<i1>) {
  %0 = "prim.not"(%p) : (tensor<i1>) -> tensor<i1>
  %1 = "prim.not"(%0) : (tensor<i1>) -> tensor<i1>
  "prim.check"(%0) {error = "InvalidArgumentError", message = ["no"]} : (tensor<i1>) -> ()
  %2 = "prim.host"() {handler = "py_func"} : () -> tensor<f32>
  %3 = "prim.host"(%1) {handler = "identity", pure = true} : (tensor<i1>) -> tensor<i1>
  return
}

// CHECK-LABEL: func.func @a_symbol_keeps_its_binder(
// CHECK-NEXT: "prim.read_dim"(%arg0) {binds = [#gk.dim<s0>]}
// CHECK-NEXT: %[[IOTA:.*]] = "prim.iota"() {{.*}}shape = [#gk.dim<s0>]
// CHECK-NEXT: return %[[IOTA]] :
func.func @a_symbol_keeps_its_binder(%a: tensor<i32>, %b: tensor<i32>) -> tensor<?xi32, #gk.dims<[n]>> {
  "prim.read_dim"(%a) {binds = [#gk.dim<n>]} : (tensor<i32>) -> ()
  "prim.read_dim"(%b) {binds = [#gk.dim<m>]} : (tensor<i32>) -> ()
  %0 = "prim.iota"() {shape = [#gk.dim<n>], axis = 0, dtype = i32} : () -> tensor<?xi32, #gk.dims<[n]>>
  return %0 : tensor<?xi32, #gk.dims<[n]>>
}

// CHECK-LABEL: func.func @a_value_that_feeds_only_itself
// CHECK-NEXT: %0 = "prim.while"(%arg1)
// CHECK-NOT: prim.exp
// CHECK: return %0
func.func @a_value_that_feeds_only_itself(%x: tensor<f32>, %go: tensor<i1>) -> tensor<i1> {
  %0:2 = "prim.while"(%x, %go) ({
  ^bb0(%a: tensor<f32>, %p: tensor<i1>):
    "prim.yield"(%p) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>, %q: tensor<i1>):
    %1 = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
    %2 = "prim.not"(%q) : (tensor<i1>) -> tensor<i1>
    "prim.yield"(%1, %2) : (tensor<f32>, tensor<i1>) -> ()
  }) : (tensor<f32>, tensor<i1>) -> (tensor<f32>, tensor<i1>)
  return %0#1 : tensor<i1>
}

// CHECK-NOT: @unused
func.func private @unused() {
  return
}

// CHECK-LABEL: func.func @an_unused_result_of_a_branch(
// CHECK-NEXT: %[[CASE:.*]] = "prim.case"(%arg0)
// CHECK-NEXT: "prim.yield"(%arg1)
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[NEG:.*]] = "prim.neg"(%arg1)
// CHECK-NEXT: "prim.yield"(%[[NEG]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[CASE]] :
func.func @an_unused_result_of_a_branch(%i: tensor<i32>, %x: tensor<f32>) -> tensor<f32> {
  %unused, %used = "prim.case"(%i) ({
    %a = "prim.exp"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%a, %x) : (tensor<f32>, tensor<f32>) -> ()
  }, {
    %b = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%x, %b) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<i32>) -> (tensor<f32>, tensor<f32>)
  return %used : tensor<f32>
}

// CHECK-LABEL: func.func @a_value_that_only_the_condition_reads_stays(
// CHECK-NEXT: %[[RS:.*]]:2 = "prim.while"(%arg0, %arg1)
// CHECK-NEXT: ^bb0(%[[A:.*]]: {{.*}}, %[[B:.*]]: {{.*}}):
// CHECK-NEXT: %[[GO:.*]] = "prim.lt"(%[[A]], %[[B]])
// CHECK-NEXT: "prim.yield"(%[[GO]])
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[C:.*]]: {{.*}}, %[[D:.*]]: {{.*}}):
// CHECK-NEXT: %[[UP:.*]] = "prim.exp"(%[[C]])
// CHECK-NEXT: %[[DOWN:.*]] = "prim.sqrt"(%[[D]])
// CHECK-NEXT: "prim.yield"(%[[UP]], %[[DOWN]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[RS]]#0 :
func.func @a_value_that_only_the_condition_reads_stays(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
  %r, %s = "prim.while"(%x, %limit) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %go = "prim.lt"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%c: tensor<f32>, %d: tensor<f32>):
    %up = "prim.exp"(%c) : (tensor<f32>) -> tensor<f32>
    %down = "prim.sqrt"(%d) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%up, %down) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %r : tensor<f32>
}

// CHECK-LABEL: func.func @an_unused_loop_goes(
// CHECK-NEXT: return %arg0 :
func.func @an_unused_loop_goes(%x: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %r = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %c = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%c) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %x : tensor<f32>
}

// CHECK-LABEL: func.func @a_branch_with_a_check_stays_without_results(
// CHECK-NEXT: "prim.case"(%arg0)
// CHECK-NEXT: "prim.check"(%arg1)
// CHECK-NEXT: "prim.yield"()
// CHECK-NEXT: }) : (tensor<i32>) -> ()
func.func @a_branch_with_a_check_stays_without_results(%i: tensor<i32>, %p: tensor<i1>) {
  %unused = "prim.case"(%i) ({
    "prim.check"(%p) {error = "InvalidArgumentError", message = ["no"]} : (tensor<i1>) -> ()
    "prim.yield"(%p) : (tensor<i1>) -> ()
  }) : (tensor<i32>) -> tensor<i1>
  return
}
