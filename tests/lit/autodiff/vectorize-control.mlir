// RUN: graphkiln opt %s -p apply-transforms,dce | filecheck %s

// CHECK-LABEL: func.func @all_rows_take_one_branch(
// CHECK-NEXT: %[[YS:.*]] = "prim.case"(%arg1)
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg0)
// CHECK-NEXT: "prim.yield"(%[[EXP]])
// CHECK-NEXT: }, {
// CHECK-NEXT: %[[WIDE:.*]] = "prim.broadcast"(%arg2) {shape = [5]}
// CHECK-NEXT: "prim.yield"(%[[WIDE]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[YS]] :
func.func @all_rows_take_one_branch(%xs: tensor<5xf32>, %i: tensor<i32>, %shared: tensor<f32>) -> tensor<5xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<f32>):
    %y = "prim.case"(%i) ({
      %e = "prim.exp"(%x) : (tensor<f32>) -> tensor<f32>
      "prim.yield"(%e) : (tensor<f32>) -> ()
    }, {
      "prim.yield"(%shared) : (tensor<f32>) -> ()
    }) : (tensor<i32>) -> tensor<f32>
    "prim.yield"(%y) : (tensor<f32>) -> ()
  }) : (tensor<5xf32>) -> tensor<5xf32>
  return %ys : tensor<5xf32>
}

// CHECK-LABEL: func.func @rows_that_pick_their_own_branch_go_one_by_one(
// CHECK: %[[LOOP:.*]]:2 = "prim.while"({{.*}})
// CHECK: %[[ROW:.*]] = "prim.slice"(%arg0) {shape = [1], start = [#gk.dim<[[T:int[0-9]+]]>]
// CHECK-NEXT: %[[I:.*]] = "prim.reshape"(%[[ROW]])
// CHECK-NEXT: %[[Z:.*]] = "prim.case"(%[[I]])
// CHECK: "prim.list_set"({{.*}}, %[[Z]]) {index = #gk.dim<[[T]]>}
// CHECK: %[[ZS:.*]] = "prim.list_stack"(%[[LOOP]]#1) {{.*}} -> tensor<5xf32>
// CHECK-NEXT: return %[[ZS]] :
func.func @rows_that_pick_their_own_branch_go_one_by_one(%indices: tensor<5xi32>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<5xf32> {
  %zs = "gk.mapped"(%indices) ({
  ^bb0(%i: tensor<i32>):
    %z = "prim.case"(%i) ({
      "prim.yield"(%x) : (tensor<f32>) -> ()
    }, {
      "prim.yield"(%y) : (tensor<f32>) -> ()
    }) : (tensor<i32>) -> tensor<f32>
    "prim.yield"(%z) : (tensor<f32>) -> ()
  }) : (tensor<5xi32>) -> tensor<5xf32>
  return %zs : tensor<5xf32>
}

// CHECK-LABEL: func.func @a_shared_start_gains_rows_in_a_loop(
// CHECK-NEXT: %[[STARTS:.*]] = "prim.broadcast"(%arg1) {shape = [5]}
// CHECK-NEXT: %[[YS:.*]] = "prim.while"(%[[STARTS]])
// CHECK: }, {
// CHECK-NEXT: ^bb0(%[[B:.*]]: tensor<5xf32>):
// CHECK-NEXT: %[[NEXT:.*]] = "prim.add"(%[[B]], %arg0)
// CHECK-NEXT: "prim.yield"(%[[NEXT]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[YS]] :
func.func @a_shared_start_gains_rows_in_a_loop(%xs: tensor<5xf32>, %start: tensor<f32>, %go: tensor<i1>) -> tensor<5xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<f32>):
    %y = "prim.while"(%start) ({
    ^bb0(%a: tensor<f32>):
      "prim.yield"(%go) : (tensor<i1>) -> ()
    }, {
    ^bb0(%b: tensor<f32>):
      %next = "prim.add"(%b, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "prim.yield"(%next) : (tensor<f32>) -> ()
    }) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%y) : (tensor<f32>) -> ()
  }) : (tensor<5xf32>) -> tensor<5xf32>
  return %ys : tensor<5xf32>
}

// CHECK-LABEL: func.func @rows_with_their_own_trip_counts_go_one_by_one(
// CHECK: %[[LOOP:.*]]:2 = "prim.while"({{.*}})
// CHECK: %[[ROW:.*]] = "prim.slice"(%arg0) {{.*}} -> tensor<1xf32>
// CHECK-NEXT: %[[X:.*]] = "prim.reshape"(%[[ROW]])
// CHECK-NEXT: %[[Y:.*]] = "prim.while"(%[[X]])
// CHECK-NEXT: ^bb0(%[[A:.*]]: tensor<f32>):
// CHECK-NEXT: "prim.lt"(%[[A]], %arg1)
// CHECK: "prim.list_set"(%{{[^,)]*}}, %[[Y]])
// CHECK: %[[YS:.*]] = "prim.list_stack"(%[[LOOP]]#1) {{.*}} -> tensor<5xf32>
// CHECK-NEXT: return %[[YS]] :
func.func @rows_with_their_own_trip_counts_go_one_by_one(%xs: tensor<5xf32>, %limit: tensor<f32>) -> tensor<5xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<f32>):
    %y = "prim.while"(%x) ({
    ^bb0(%a: tensor<f32>):
      %go = "prim.lt"(%a, %limit) : (tensor<f32>, tensor<f32>) -> tensor<i1>
      "prim.yield"(%go) : (tensor<i1>) -> ()
    }, {
    ^bb0(%b: tensor<f32>):
      %next = "prim.exp"(%b) : (tensor<f32>) -> tensor<f32>
      "prim.yield"(%next) : (tensor<f32>) -> ()
    }) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%y) : (tensor<f32>) -> ()
  }) : (tensor<5xf32>) -> tensor<5xf32>
  return %ys : tensor<5xf32>
}

// CHECK-LABEL: func.func @a_callback_is_called_for_each_row(
// CHECK: %[[LOOP:.*]]:2 = "prim.while"({{.*}})
// CHECK: %[[ROW:.*]] = "prim.slice"(%arg0) {{.*}} -> tensor<1xf32>
// CHECK-NEXT: %[[X:.*]] = "prim.reshape"(%[[ROW]])
// CHECK-NEXT: %[[Y:.*]] = "prim.host"(%[[X]]) {{.*}}handler = "py_func"
// CHECK-NEXT: "prim.list_set"(%{{[^,)]*}}, %[[Y]])
// CHECK: %[[YS:.*]] = "prim.list_stack"(%[[LOOP]]#1) {{.*}} -> tensor<5xf32>
// CHECK-NEXT: return %[[YS]] :
func.func @a_callback_is_called_for_each_row(%xs: tensor<5xf32>) -> tensor<5xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<f32>):
    %y = "prim.host"(%x) {handler = "py_func"} : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%y) : (tensor<f32>) -> ()
  }) : (tensor<5xf32>) -> tensor<5xf32>
  return %ys : tensor<5xf32>
}

// CHECK-LABEL: func.func @one_check_covers_all_rows(
// CHECK-NEXT: "prim.check"(%arg0) {error = "InvalidArgumentError", message = ["no"]}
// CHECK-NEXT: return %arg0 :
func.func @one_check_covers_all_rows(%ps: tensor<5xi1>) -> tensor<5xi1> {
  %qs = "gk.mapped"(%ps) ({
  ^bb0(%p: tensor<i1>):
    "prim.check"(%p) {error = "InvalidArgumentError", message = ["no"]} : (tensor<i1>) -> ()
    "prim.yield"(%p) : (tensor<i1>) -> ()
  }) : (tensor<5xi1>) -> tensor<5xi1>
  return %qs : tensor<5xi1>
}
