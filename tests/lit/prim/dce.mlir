// RUN: graphkiln opt %s -p dce --verify-each | filecheck %s

// CHECK-LABEL: func.func @effects_stay
// CHECK-NEXT: "prim.not"
// CHECK-NEXT: "prim.check"
// CHECK-NEXT: handler = "py_func"
// CHECK-NEXT: return
func.func @effects_stay(%p: tensor<i1>) {
  %0 = "prim.not"(%p) : (tensor<i1>) -> tensor<i1>
  %1 = "prim.not"(%0) : (tensor<i1>) -> tensor<i1>
  "prim.check"(%0) {error = "InvalidArgumentError", message = ["no"]} : (tensor<i1>) -> ()
  %2 = "prim.host"() {handler = "py_func"} : () -> tensor<f32>
  %3 = "prim.host"(%1) {handler = "identity", pure = true} : (tensor<i1>) -> tensor<i1>
  return
}

// CHECK-LABEL: func.func @a_symbol_keeps_its_binder
// CHECK-NEXT: "prim.read_dim"(%arg0)
// CHECK-NEXT: "prim.iota"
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
