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
// CHECK-LABEL: func.func @checks_and_what_they_guard_stay
// CHECK-NEXT: "prim.while"
// CHECK: "prim.check_dims"
// CHECK-NEXT: "prim.slice"
// CHECK-NEXT: "prim.exp"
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
