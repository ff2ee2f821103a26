// RUN: graphkiln opt %s -p canonicalize --verify-each | filecheck %s

// CHECK-LABEL: func.func @an_unchanged_value_is_not_carried(
// CHECK-NEXT: %[[LOOP:.*]] = "prim.while"(%arg0)
// CHECK-NEXT: ^bb0(%[[A:.*]]: {{.*}}):
// CHECK-NEXT: %[[GO:.*]] = "prim.lt"(%[[A]], %arg1)
// CHECK: return %[[LOOP]], %arg1 :
func.func @an_unchanged_value_is_not_carried(%x: tensor<f32>, %limit: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0:2 = "prim.while"(%x, %limit) ({
  ^bb0(%a: tensor<f32>, %n: tensor<f32>):
    %c = "prim.lt"(%a, %n) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "prim.yield"(%c) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>, %m: tensor<f32>):
    %d = "prim.add"(%b, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "prim.yield"(%d, %m) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %0#0, %0#1 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @an_index_out_of_range_picks_the_last_branch
// CHECK-NEXT: %0 = "prim.neg"(%arg0)
// CHECK-NEXT: return %0
func.func @an_index_out_of_range_picks_the_last_branch(%x: tensor<f32>) -> tensor<f32> {
  %i = "prim.constant"() {value = dense<-2> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.case"(%i) ({
    "prim.yield"(%x) : (tensor<f32>) -> ()
  }, {
    %1 = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%1) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func.func @only_a_passing_check_goes(
// CHECK-NEXT: %[[NO:.*]] = "prim.constant"() {value = dense<false>
// CHECK-NEXT: "prim.check"(%[[NO]]) {{.*}}message = ["fails"]
// CHECK-NEXT: return
func.func @only_a_passing_check_goes() {
  %yes = "prim.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %no = "prim.constant"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  "prim.check"(%yes) {error = "InvalidArgumentError", message = ["passes"]} : (tensor<i1>) -> ()
  "prim.check"(%no) {error = "InvalidArgumentError", message = ["fails"]} : (tensor<i1>) -> ()
  return
}

// CHECK-LABEL: func.func @values_that_swap_stay_carried(
// CHECK-NEXT: %[[RS:.*]]:2 = "prim.while"(%arg0, %arg1)
// CHECK-NEXT: ^bb0(%[[A:.*]]: {{.*}}, %[[B:.*]]: {{.*}}):
// CHECK-NEXT: "prim.yield"(%arg2)
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[C:.*]]: {{.*}}, %[[D:.*]]: {{.*}}):
// CHECK-NEXT: "prim.yield"(%[[D]], %[[C]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[RS]]#0, %[[RS]]#1 :
func.func @values_that_swap_stay_carried(%x: tensor<f32>, %y: tensor<f32>, %go: tensor<i1>) -> (tensor<f32>, tensor<f32>) {
  %r, %s = "prim.while"(%x, %y) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%c: tensor<f32>, %d: tensor<f32>):
    "prim.yield"(%d, %c) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %r, %s : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_value_is_unchanged_once_the_body_is_simplified(
// CHECK-NEXT: %[[LOOP:.*]] = "prim.while"(%arg0)
// CHECK: "prim.yield"(%arg2)
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[C:.*]]: {{.*}}):
// CHECK-NEXT: %[[NEXT:.*]] = "prim.add"(%[[C]], %arg1)
// CHECK-NEXT: "prim.yield"(%[[NEXT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[LOOP]], %arg1 :
func.func @a_value_is_unchanged_once_the_body_is_simplified(%x: tensor<f32>, %y: tensor<f32>, %go: tensor<i1>) -> (tensor<f32>, tensor<f32>) {
  %r, %s = "prim.while"(%x, %y) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%c: tensor<f32>, %d: tensor<f32>):
    %next = "prim.add"(%c, %d) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %minus = "prim.neg"(%d) : (tensor<f32>) -> tensor<f32>
    %same = "prim.neg"(%minus) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%next, %same) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %r, %s : tensor<f32>, tensor<f32>
}

// Once `k` is the constant 1, `x * k` is `x`, which is then unchanged too.
// CHECK-LABEL: func.func @one_unchanged_value_reveals_the_next(
// CHECK-NEXT: %[[LOOP:.*]] = "prim.while"(%arg1)
// CHECK: "prim.yield"(%arg2)
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[COUNT:.*]]: {{.*}}):
// CHECK-NEXT: %[[NEXT:.*]] = "prim.add"(%[[COUNT]], %arg0)
// CHECK-NEXT: "prim.yield"(%[[NEXT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %arg0, %[[LOOP]] :
func.func @one_unchanged_value_reveals_the_next(%x: tensor<i32>, %n: tensor<i32>, %go: tensor<i1>) -> (tensor<i32>, tensor<i32>) {
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %r, %s, %t = "prim.while"(%x, %one, %n) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%d: tensor<i32>, %k: tensor<i32>, %count: tensor<i32>):
    %product = "prim.mul"(%d, %k) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %not = "prim.not"(%k) : (tensor<i32>) -> tensor<i32>
    %again = "prim.not"(%not) : (tensor<i32>) -> tensor<i32>
    %next = "prim.add"(%count, %product) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%product, %again, %next) : (tensor<i32>, tensor<i32>, tensor<i32>) -> ()
  }) : (tensor<i32>, tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>, tensor<i32>)
  return %r, %t : tensor<i32>, tensor<i32>
}

// CHECK-LABEL: func.func @a_constant_index_picks_its_branch(
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg0)
// CHECK-NEXT: return %[[EXP]] :
func.func @a_constant_index_picks_its_branch(%x: tensor<f32>) -> tensor<f32> {
  %i = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %y = "prim.case"(%i) ({
    %a = "prim.exp"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%a) : (tensor<f32>) -> ()
  }, {
    %b = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%b) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @an_unknown_index_keeps_both_branches(
// CHECK-NEXT: %[[Y:.*]] = "prim.case"(%arg0)
// CHECK-NEXT: "prim.yield"(%arg1)
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[B:.*]] = "prim.neg"(%arg1)
// CHECK-NEXT: "prim.yield"(%[[B]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[Y]] :
func.func @an_unknown_index_keeps_both_branches(%i: tensor<i32>, %x: tensor<f32>) -> tensor<f32> {
  %y = "prim.case"(%i) ({
    "prim.yield"(%x) : (tensor<f32>) -> ()
  }, {
    %b = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%b) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @a_check_of_an_unknown_condition_stays(
// CHECK-NEXT: "prim.check"(%arg0)
// CHECK-NEXT: return
func.func @a_check_of_an_unknown_condition_stays(%p: tensor<i1>) {
  "prim.check"(%p) {error = "InvalidArgumentError", message = ["unknown"]} : (tensor<i1>) -> ()
  return
}

// CHECK-LABEL: func.func @only_a_passing_check_of_dimensions_goes(
// CHECK-NEXT: "prim.check_dims"() {{.*}}fault = 1 : i64
// CHECK-NEXT: "prim.check_dims"() {{.*}}message = ["may fail"]
// CHECK-NEXT: return
func.func @only_a_passing_check_of_dimensions_goes(%x: tensor<?xf32, #gk.dims<[n]>>) {
  "prim.check_dims"() {error = "InvalidArgumentError", fault = 0, message = ["passes"]} : () -> ()
  "prim.check_dims"() {error = "InvalidArgumentError", fault = 1, message = ["fails"]} : () -> ()
  "prim.check_dims"() {error = "InvalidArgumentError", fault = #gk.dim<n>, message = ["may fail"]} : () -> ()
  return
}
