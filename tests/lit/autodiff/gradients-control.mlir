// RUN: graphkiln opt %s -p apply-transforms,dce | filecheck %s

// CHECK-LABEL: func.func @a_branch_goes_back_the_way_it_came(
// CHECK-NEXT: %[[DX:.*]] = "prim.case"(%arg0)
// CHECK-NEXT: %[[A:.*]] = "prim.div"(%arg2, %arg1)
// CHECK-NEXT: "prim.yield"(%[[A]])
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[B:.*]] = "prim.neg"(%arg2)
// CHECK-NEXT: "prim.yield"(%[[B]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[DX]] :
func.func @a_branch_goes_back_the_way_it_came(%i: tensor<i32>, %x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.case"(%i) ({
    %a = "prim.log"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%a) : (tensor<f32>) -> ()
  }, {
    %b = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%b) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_branch_that_ignores_the_source_gives_zero(
// CHECK-NEXT: %[[DX:.*]] = "prim.case"(%arg0)
// CHECK-NEXT: "prim.yield"(%arg3)
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: "prim.yield"(%[[ZERO]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[DX]] :
func.func @a_branch_that_ignores_the_source_gives_zero(%i: tensor<i32>, %x: tensor<f32>, %other: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.case"(%i) ({
    "prim.yield"(%x) : (tensor<f32>) -> ()
  }, {
    "prim.yield"(%other) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_branch_hands_out_what_its_gradient_needs(
// CHECK-NEXT: %[[SAVED:.*]] = "prim.case"(%arg0)
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg1)
// CHECK-NEXT: "prim.yield"(%[[EXP]])
// CHECK: %[[DX:.*]] = "prim.case"(%arg0)
// CHECK-NEXT: %[[MINUS:.*]] = "prim.neg"(%arg2)
// CHECK-NEXT: %[[PRODUCT:.*]] = "prim.mul"(%[[MINUS]], %[[SAVED]])
// CHECK-NEXT: "prim.yield"(%[[PRODUCT]])
// CHECK-NEXT: }, {
// CHECK-NEXT: "prim.yield"(%arg2)
// CHECK-NEXT: })
// CHECK-NEXT: return %[[DX]] :
func.func @a_branch_hands_out_what_its_gradient_needs(%i: tensor<i32>, %x: tensor<f32>, %dy: tensor<f32>) -> tensor<f32> {
  %y = "prim.case"(%i) ({
    %e = "prim.exp"(%x) : (tensor<f32>) -> tensor<f32>
    %minus = "prim.neg"(%e) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%minus) : (tensor<f32>) -> ()
  }, {
    "prim.yield"(%x) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_linear_loop_saves_only_its_trip_count(
// CHECK-NOT: prim.list
// CHECK: %[[TRIPS:.*]] = "prim.while"(%{{[^,)]*}})
// CHECK: %[[BACK:.*]]:2 = "prim.while"(%[[TRIPS]], %arg2)
// CHECK-NEXT: ^bb0(%[[LEFT:.*]]: {{.*}}, %{{.*}}: {{.*}}):
// CHECK: %[[GO:.*]] = "prim.lt"(%{{[^,)]*}}, %[[LEFT]])
// CHECK-NEXT: "prim.yield"(%[[GO]])
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[N:.*]]: {{.*}}, %[[G:.*]]: {{.*}}):
// CHECK: %[[FEWER:.*]] = "prim.sub"(%[[N]], %{{[^,)]*}})
// CHECK-NEXT: %[[NEXT:.*]] = "prim.mul"(%[[G]], %arg1)
// CHECK-NEXT: "prim.yield"(%[[FEWER]], %[[NEXT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[BACK]]#1 :
func.func @a_linear_loop_saves_only_its_trip_count(%x: tensor<f32>, %w: tensor<f32>, %dy: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %y = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %next = "prim.mul"(%b, %w) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_loop_saves_a_row_for_each_trip(
// CHECK-NEXT: %[[EMPTY:.*]] = "prim.list_new"() {{.*}}length = 0 : i64
// CHECK: %[[FORWARD:.*]]:3 = "prim.while"(%arg0, %[[EMPTY]], %{{[^,)]*}})
// CHECK: %[[EXP:.*]] = "prim.exp"(%{{[^,)]*}})
// CHECK-NEXT: %[[LONGER:.*]] = "prim.list_resize"(%{{[^,)]*}})
// CHECK-NEXT: "prim.list_set"(%[[LONGER]], %[[EXP]])
// CHECK: %[[SAVED:.*]] = "prim.list_stack"(%[[FORWARD]]#1)
// CHECK-NEXT: %[[BACK:.*]]:2 = "prim.while"(%[[FORWARD]]#2, %arg1)
// CHECK: }, {
// CHECK-NEXT: ^bb0(%[[N:.*]]: {{.*}}, %[[G:.*]]: {{.*}}):
// CHECK: %[[TRIP:.*]] = "prim.sub"(%[[N]], %{{[^,)]*}})
// CHECK-NEXT: "prim.read_dim"(%[[TRIP]]) {binds = [#gk.dim<[[T:int[0-9]+]]>]}
// CHECK-NEXT: %[[ROW:.*]] = "prim.slice"(%[[SAVED]]) {shape = [1], start = [#gk.dim<[[T]]>]
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%[[ROW]])
// CHECK-NEXT: %[[NEXT:.*]] = "prim.mul"(%[[G]], %[[Y]])
// CHECK-NEXT: "prim.yield"(%[[TRIP]], %[[NEXT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[BACK]]#1 :
func.func @a_loop_saves_a_row_for_each_trip(%x: tensor<f32>, %dy: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %y = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %next = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}

// CHECK-LABEL: func.func @a_captured_value_sums_over_the_trips(
// CHECK: %[[TRIPS:.*]] = "prim.while"(%{{[^,)]*}})
// CHECK: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[BACK:.*]]:3 = "prim.while"(%[[TRIPS]], %arg2, %[[ZERO]])
// CHECK: }, {
// CHECK-NEXT: ^bb0(%[[N:.*]]: {{.*}}, %[[G:.*]]: {{.*}}, %[[TOTAL:.*]]: {{.*}}):
// CHECK: %[[FEWER:.*]] = "prim.sub"(%[[N]], %{{[^,)]*}})
// CHECK-NEXT: %[[SUM:.*]] = "prim.add"(%[[TOTAL]], %[[G]])
// CHECK-NEXT: "prim.yield"(%[[FEWER]], %[[G]], %[[SUM]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[BACK]]#2 :
func.func @a_captured_value_sums_over_the_trips(%x: tensor<f32>, %bias: tensor<f32>, %dy: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %y = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %next = "prim.add"(%b, %bias) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  %dbias = "gk.gradients"(%y, %dy, %bias, %bias) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dbias : tensor<f32>
}

// CHECK-LABEL: func.func @a_loop_that_the_source_does_not_reach_is_not_reversed(
// CHECK-NEXT: %[[FACTOR:.*]] = "prim.while"(%arg1)
// CHECK: }) :
// CHECK-NEXT: %[[DX:.*]] = "prim.mul"(%arg2, %[[FACTOR]])
// CHECK-NEXT: return %[[DX]] :
func.func @a_loop_that_the_source_does_not_reach_is_not_reversed(%x: tensor<f32>, %w: tensor<f32>, %dy: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %factor = "prim.while"(%w) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %next = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%next) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  %y = "prim.mul"(%x, %factor) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %dx = "gk.gradients"(%y, %dy, %x, %x) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %dx : tensor<f32>
}
