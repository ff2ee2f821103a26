// RUN: graphkiln opt %s -p hoist-projections,dce --verify-each | filecheck %s

// CHECK-LABEL: func.func @every_row
// CHECK: [[ALL:%[0-9]+]] = "prim.dot"(%arg0, %arg1)
// CHECK-NEXT: "prim.while"
// CHECK: "prim.slice"([[ALL]]) {shape = [1, 1, 2]
// CHECK-NOT: prim.dot
// CHECK: return
func.func @every_row(%x: tensor<9x1x3xf32>, %w: tensor<3x2xf32>, %h: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %limit = "prim.constant"() {value = dense<9> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "prim.while"(%zero, %h) ({
  ^bb0(%i: tensor<i32>, %a: tensor<1x2xf32>):
    %go = "prim.lt"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>, %b: tensor<1x2xf32>):
    "prim.read_dim"(%j) {binds = [#gk.dim<t>]} : (tensor<i32>) -> ()
    %1 = "prim.slice"(%x) {start = [#gk.dim<t>, 0, 0], step = [1, 1, 1], shape = [1, 1, 3]} : (tensor<9x1x3xf32>) -> tensor<1x1x3xf32>
    %2 = "prim.reshape"(%1) {shape = [1, 3]} : (tensor<1x1x3xf32>) -> tensor<1x3xf32>
    %3 = "prim.dot"(%2, %w) : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
    %4 = "prim.add"(%b, %3) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %5 = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%5, %4) : (tensor<i32>, tensor<1x2xf32>) -> ()
  }) : (tensor<i32>, tensor<1x2xf32>) -> (tensor<i32>, tensor<1x2xf32>)
  return %0#1 : tensor<1x2xf32>
}

// CHECK-LABEL: func.func @a_few_rows
// CHECK: "prim.dot"{{.*}} -> tensor<2x1x2xf32>
// CHECK-NEXT: "prim.while"
// CHECK-NOT: prim.dot
func.func @a_few_rows(%x: tensor<9x1x3xf32>, %w: tensor<3x2xf32>, %h: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %limit = "prim.constant"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "prim.while"(%zero, %h) ({
  ^bb0(%i: tensor<i32>, %a: tensor<1x2xf32>):
    %go = "prim.lt"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>, %b: tensor<1x2xf32>):
    "prim.read_dim"(%j) {binds = [#gk.dim<t>]} : (tensor<i32>) -> ()
    %1 = "prim.slice"(%x) {start = [#gk.dim<t>, 0, 0], step = [1, 1, 1], shape = [1, 1, 3]} : (tensor<9x1x3xf32>) -> tensor<1x1x3xf32>
    %2 = "prim.reshape"(%1) {shape = [1, 3]} : (tensor<1x1x3xf32>) -> tensor<1x3xf32>
    %3 = "prim.dot"(%2, %w) : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
    %4 = "prim.add"(%b, %3) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %5 = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%5, %4) : (tensor<i32>, tensor<1x2xf32>) -> ()
  }) : (tensor<i32>, tensor<1x2xf32>) -> (tensor<i32>, tensor<1x2xf32>)
  return %0#1 : tensor<1x2xf32>
}
