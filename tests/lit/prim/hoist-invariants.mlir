// RUN: graphkiln opt %s -p hoist-invariants --verify-each | filecheck %s

// CHECK-LABEL: func.func @work_leaves_and_views_stay
// CHECK-NEXT: %0 = "prim.exp"(%arg1)
// CHECK-NEXT: "prim.while"
// CHECK: "prim.broadcast"(%0)
// CHECK-NEXT: "prim.add"
func.func @work_leaves_and_views_stay(%x: tensor<4xf32>, %y: tensor<f32>, %go: tensor<i1>) -> tensor<4xf32> {
  %0 = "prim.while"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<4xf32>):
    %1 = "prim.exp"(%y) : (tensor<f32>) -> tensor<f32>
    %2 = "prim.broadcast"(%1) {shape = [4]} : (tensor<f32>) -> tensor<4xf32>
    %3 = "prim.add"(%b, %2) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    "prim.yield"(%3) : (tensor<4xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// A loop that never runs must not fail, and the slice is in bounds only after its check.
// CHECK-LABEL: func.func @checks_and_what_they_guard_stay(
// CHECK-NEXT: %[[V0:.*]] = "prim.while"(%arg0)
// CHECK-NEXT: ^bb0(%[[A:.*]]: {{.*}}):
// CHECK-NEXT: "prim.yield"(%arg2)
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[B:.*]]: {{.*}}):
// CHECK-NEXT: "prim.check_dims"()
// CHECK-NEXT: %[[V1:.*]] = "prim.slice"(%arg1)
// CHECK-NEXT: %[[V2:.*]] = "prim.exp"(%[[V1]])
// CHECK-NEXT: "prim.yield"(%[[V2]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[V0]] :
func.func @checks_and_what_they_guard_stay(%x: tensor<4xf32>, %y: tensor<?xf32, #gk.dims<[n]>>, %go: tensor<i1>) -> tensor<4xf32> {
  %0 = "prim.while"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<4xf32>):
    "prim.check_dims"() {error = "InvalidArgumentError", fault = #gk.dim<n - 8>, message = ["size"]} : () -> ()
    %1 = "prim.slice"(%y) {start = [4], step = [1], shape = [4]} : (tensor<?xf32, #gk.dims<[n]>>) -> tensor<4xf32>
    %2 = "prim.exp"(%1) : (tensor<4xf32>) -> tensor<4xf32>
    "prim.yield"(%2) : (tensor<4xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @out_of_two_loops_at_once(
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg1)
// CHECK-NEXT: "prim.while"(%arg0)
// CHECK: }, {
// CHECK-NEXT: ^bb0(%[[B:.*]]: {{.*}}):
// CHECK-NEXT: %[[MUL:.*]] = "prim.mul"(%[[B]], %[[EXP]])
// CHECK-NEXT: "prim.while"(%[[B]])
// CHECK: }, {
// CHECK-NEXT: ^bb0(%[[D:.*]]: {{.*}}):
// CHECK-NEXT: %[[NEXT:.*]] = "prim.add"(%[[D]], %[[MUL]])
// CHECK-NEXT: "prim.yield"(%[[NEXT]])
func.func @out_of_two_loops_at_once(%x: tensor<f32>, %y: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %outer = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %inner = "prim.while"(%b) ({
    ^bb0(%c: tensor<f32>):
      "prim.yield"(%go) : (tensor<i1>) -> ()
    }, {
    ^bb0(%d: tensor<f32>):
      %for_both = "prim.exp"(%y) : (tensor<f32>) -> tensor<f32>
      %for_inner = "prim.mul"(%b, %for_both) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      %next = "prim.add"(%d, %for_inner) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "prim.yield"(%next) : (tensor<f32>) -> ()
    }) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%inner) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %outer : tensor<f32>
}

// CHECK-LABEL: func.func @out_of_the_condition(
// CHECK-NEXT: %[[LIMIT:.*]] = "prim.sqrt"(%arg1)
// CHECK-NEXT: "prim.while"(%arg0)
// CHECK-NEXT: ^bb0(%[[A:.*]]: {{.*}}):
// CHECK-NEXT: %[[GO:.*]] = "prim.lt"(%[[A]], %[[LIMIT]])
// CHECK-NEXT: "prim.yield"(%[[GO]])
func.func @out_of_the_condition(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %r = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    %limit = "prim.sqrt"(%y) : (tensor<f32>) -> tensor<f32>
    %go = "prim.lt"(%a, %limit) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %next = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

// CHECK-LABEL: func.func @a_host_call_runs_on_every_trip(
// CHECK-NEXT: %[[R:.*]] = "prim.while"(%arg0)
// CHECK-NEXT: ^bb0(%[[A:.*]]: {{.*}}):
// CHECK-NEXT: "prim.yield"(%arg1)
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[B:.*]]: {{.*}}):
// CHECK-NEXT: %[[DRAWN:.*]] = "prim.host"()
// CHECK-NEXT: %[[NEXT:.*]] = "prim.exp"(%[[DRAWN]])
// CHECK-NEXT: "prim.yield"(%[[NEXT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[R]] :
func.func @a_host_call_runs_on_every_trip(%x: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %r = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %drawn = "prim.host"() {handler = "py_func"} : () -> tensor<f32>
    %next = "prim.exp"(%drawn) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}
