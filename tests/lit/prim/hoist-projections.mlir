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

// CHECK-LABEL: func.func @a_few_rows(
// CHECK: %[[VISITED:.*]] = "prim.slice"(%arg0) {shape = [2, 1, 3], start = [0, 0, 0], step = [1, 1, 1]}
// CHECK-NEXT: %[[ALL:.*]] = "prim.dot"(%[[VISITED]], %arg1) {{.*}} -> tensor<2x1x2xf32>
// CHECK-NEXT: "prim.while"({{.*}})
// CHECK: "prim.slice"(%[[ALL]]) {{.*}}start = [#gk.dim<s0>, 0, 0]
// CHECK-NOT: prim.dot
// CHECK: return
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

// CHECK-LABEL: func.func @the_trips_are_not_counted(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[COUNTS:.*]]:2 = "prim.while"(%[[ZERO]], %arg2)
// CHECK-NEXT: ^bb0(%[[I:.*]]: {{.*}}, %[[A:.*]]: {{.*}}):
// CHECK-NEXT: "prim.yield"(%arg3)
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[J:.*]]: {{.*}}, %[[B:.*]]: {{.*}}):
// CHECK-NEXT: "prim.read_dim"(%[[J]])
// CHECK-NEXT: %[[ROW:.*]] = "prim.slice"(%arg0)
// CHECK-NEXT: %[[PRODUCT:.*]] = "prim.dot"(%[[ROW]], %arg1)
// CHECK-NEXT: %[[TOTAL:.*]] = "prim.add"(%[[B]], %[[PRODUCT]])
// CHECK-NEXT: %[[NEXT:.*]] = "prim.add"(%[[J]], %[[ONE]])
// CHECK-NEXT: "prim.yield"(%[[NEXT]], %[[TOTAL]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[COUNTS]]#1 :
func.func @the_trips_are_not_counted(%x: tensor<9x3xf32>, %w: tensor<3x2xf32>, %h: tensor<1x2xf32>, %go: tensor<i1>) -> tensor<1x2xf32> {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %count, %sum = "prim.while"(%zero, %h) ({
  ^bb0(%i: tensor<i32>, %a: tensor<1x2xf32>):
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>, %b: tensor<1x2xf32>):
    "prim.read_dim"(%j) {binds = [#gk.dim<t>]} : (tensor<i32>) -> ()
    %row = "prim.slice"(%x) {start = [#gk.dim<t>, 0], step = [1, 1], shape = [1, 3]} : (tensor<9x3xf32>) -> tensor<1x3xf32>
    %product = "prim.dot"(%row, %w) : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
    %total = "prim.add"(%b, %product) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %next = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%next, %total) : (tensor<i32>, tensor<1x2xf32>) -> ()
  }) : (tensor<i32>, tensor<1x2xf32>) -> (tensor<i32>, tensor<1x2xf32>)
  return %sum : tensor<1x2xf32>
}

// CHECK-LABEL: func.func @the_weights_change_on_each_trip(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[LIMIT:.*]] = "prim.constant"()
// CHECK-NEXT: %[[COUNTS:.*]]:2 = "prim.while"(%[[ZERO]], %arg1)
// CHECK-NEXT: ^bb0(%[[I:.*]]: {{.*}}, %[[A:.*]]: {{.*}}):
// CHECK-NEXT: %[[GO:.*]] = "prim.lt"(%[[I]], %[[LIMIT]])
// CHECK-NEXT: "prim.yield"(%[[GO]])
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb0(%[[J:.*]]: {{.*}}, %[[B:.*]]: {{.*}}):
// CHECK-NEXT: "prim.read_dim"(%[[J]])
// CHECK-NEXT: %[[ROW:.*]] = "prim.slice"(%arg0)
// CHECK-NEXT: %[[PRODUCT:.*]] = "prim.dot"(%[[ROW]], %[[B]])
// CHECK-NEXT: %[[NEXT:.*]] = "prim.add"(%[[J]], %[[ONE]])
// CHECK-NEXT: "prim.yield"(%[[NEXT]], %[[PRODUCT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[COUNTS]]#1 :
func.func @the_weights_change_on_each_trip(%x: tensor<9x1xf32>, %w: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %limit = "prim.constant"() {value = dense<9> : tensor<i32>} : () -> tensor<i32>
  %count, %last = "prim.while"(%zero, %w) ({
  ^bb0(%i: tensor<i32>, %a: tensor<1x1xf32>):
    %go = "prim.lt"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>, %b: tensor<1x1xf32>):
    "prim.read_dim"(%j) {binds = [#gk.dim<t>]} : (tensor<i32>) -> ()
    %row = "prim.slice"(%x) {start = [#gk.dim<t>, 0], step = [1, 1], shape = [1, 1]} : (tensor<9x1xf32>) -> tensor<1x1xf32>
    %product = "prim.dot"(%row, %b) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
    %next = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%next, %product) : (tensor<i32>, tensor<1x1xf32>) -> ()
  }) : (tensor<i32>, tensor<1x1xf32>) -> (tensor<i32>, tensor<1x1xf32>)
  return %last : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @the_last_rows_backwards(
// CHECK: %[[VISITED:.*]] = "prim.slice"(%arg0) {shape = [2, 1, 3], start = [7, 0, 0], step = [1, 1, 1]}
// CHECK-NEXT: %[[ALL:.*]] = "prim.dot"(%[[VISITED]], %arg1)
// CHECK: "prim.slice"(%[[ALL]]) {{.*}}start = [#gk.dim<-{{[a-z0-9]+}} + 1>, 0, 0]
// CHECK-NOT: prim.dot
// CHECK: return
func.func @the_last_rows_backwards(%x: tensor<9x1x3xf32>, %w: tensor<3x2xf32>, %h: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %limit = "prim.constant"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "prim.while"(%zero, %h) ({
  ^bb0(%i: tensor<i32>, %a: tensor<1x2xf32>):
    %go = "prim.lt"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>, %b: tensor<1x2xf32>):
    "prim.read_dim"(%j) {binds = [#gk.dim<back>]} : (tensor<i32>) -> ()
    %1 = "prim.slice"(%x) {start = [#gk.dim<8 - back>, 0, 0], step = [-1, 1, 1], shape = [1, 1, 3]} : (tensor<9x1x3xf32>) -> tensor<1x1x3xf32>
    %2 = "prim.reshape"(%1) {shape = [1, 3]} : (tensor<1x1x3xf32>) -> tensor<1x3xf32>
    %3 = "prim.dot"(%2, %w) : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
    %4 = "prim.add"(%b, %3) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %5 = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%5, %4) : (tensor<i32>, tensor<1x2xf32>) -> ()
  }) : (tensor<i32>, tensor<1x2xf32>) -> (tensor<i32>, tensor<1x2xf32>)
  return %0#1 : tensor<1x2xf32>
}

// CHECK-LABEL: func.func @clamped_needlessly
// CHECK: "prim.dot"(%arg0, %arg1)
// CHECK-NEXT: "prim.while"
func.func @clamped_needlessly(%x: tensor<9x1x3xf32>, %w: tensor<3x2xf32>, %h: tensor<1x2xf32>) -> tensor<1x2xf32> {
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
    %1 = "prim.slice"(%x) {start = [#gk.dim<min(t, 8)>, 0, 0], step = [1, 1, 1], shape = [1, 1, 3]} : (tensor<9x1x3xf32>) -> tensor<1x1x3xf32>
    %2 = "prim.reshape"(%1) {shape = [1, 3]} : (tensor<1x1x3xf32>) -> tensor<1x3xf32>
    %3 = "prim.dot"(%2, %w) : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
    %4 = "prim.add"(%b, %3) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %5 = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%5, %4) : (tensor<i32>, tensor<1x2xf32>) -> ()
  }) : (tensor<i32>, tensor<1x2xf32>) -> (tensor<i32>, tensor<1x2xf32>)
  return %0#1 : tensor<1x2xf32>
}

// CHECK-LABEL: func.func @clamped_past_the_end
// CHECK: "prim.while"
// CHECK: "prim.dot"
func.func @clamped_past_the_end(%x: tensor<9x1x3xf32>, %w: tensor<3x2xf32>, %h: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %limit = "prim.constant"() {value = dense<10> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "prim.while"(%zero, %h) ({
  ^bb0(%i: tensor<i32>, %a: tensor<1x2xf32>):
    %go = "prim.lt"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>, %b: tensor<1x2xf32>):
    "prim.read_dim"(%j) {binds = [#gk.dim<t>]} : (tensor<i32>) -> ()
    %1 = "prim.slice"(%x) {start = [#gk.dim<min(t, 8)>, 0, 0], step = [1, 1, 1], shape = [1, 1, 3]} : (tensor<9x1x3xf32>) -> tensor<1x1x3xf32>
    %2 = "prim.reshape"(%1) {shape = [1, 3]} : (tensor<1x1x3xf32>) -> tensor<1x3xf32>
    %3 = "prim.dot"(%2, %w) : (tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<1x2xf32>
    %4 = "prim.add"(%b, %3) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %5 = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%5, %4) : (tensor<i32>, tensor<1x2xf32>) -> ()
  }) : (tensor<i32>, tensor<1x2xf32>) -> (tensor<i32>, tensor<1x2xf32>)
  return %0#1 : tensor<1x2xf32>
}
