// RUN: graphkiln opt %s -p apply-transforms,dce | filecheck %s

// CHECK-LABEL: func.func @shared_work_is_done_once_and_broadcast(
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg1) {{.*}} -> tensor<3xf32>
// CHECK-NEXT: %[[WIDE:.*]] = "prim.broadcast"(%[[EXP]]) {shape = [5, 3]}
// CHECK-NEXT: %[[YS:.*]] = "prim.sub"(%arg0, %[[WIDE]])
// CHECK-NEXT: return %[[YS]] :
func.func @shared_work_is_done_once_and_broadcast(%xs: tensor<5x3xf32>, %shared: tensor<3xf32>) -> tensor<5x3xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<3xf32>):
    %e = "prim.exp"(%shared) : (tensor<3xf32>) -> tensor<3xf32>
    %y = "prim.sub"(%x, %e) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
    "prim.yield"(%y) : (tensor<3xf32>) -> ()
  }) : (tensor<5x3xf32>) -> tensor<5x3xf32>
  return %ys : tensor<5x3xf32>
}

// CHECK-LABEL: func.func @a_result_that_ignores_the_row(
// CHECK-NEXT: %[[YS:.*]] = "prim.broadcast"(%arg1) {shape = [5, 2]}
// CHECK-NEXT: return %[[YS]] :
func.func @a_result_that_ignores_the_row(%xs: tensor<5x3xf32>, %shared: tensor<2xf32>) -> tensor<5x2xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<3xf32>):
    "prim.yield"(%shared) : (tensor<2xf32>) -> ()
  }) : (tensor<5x3xf32>) -> tensor<5x2xf32>
  return %ys : tensor<5x2xf32>
}

// CHECK-LABEL: func.func @views_keep_the_batch_in_front(
// CHECK-NEXT: %[[A:.*]] = "prim.reshape"(%arg0) {shape = [5, 2, 3]}
// CHECK-NEXT: %[[B:.*]] = "prim.transpose"(%[[A]]) {perm = [0, 2, 1]}
// CHECK-NEXT: %[[C:.*]] = "prim.slice"(%[[B]]) {shape = [5, 2, 2], start = [0, 2, 0], step = [1, -1, 1]}
// CHECK-NEXT: return %[[C]] :
func.func @views_keep_the_batch_in_front(%xs: tensor<5x6xf32>) -> tensor<5x2x2xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<6xf32>):
    %a = "prim.reshape"(%x) {shape = [2, 3]} : (tensor<6xf32>) -> tensor<2x3xf32>
    %b = "prim.transpose"(%a) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %c = "prim.slice"(%b) {start = [2, 0], step = [-1, 1], shape = [2, 2]} : (tensor<3x2xf32>) -> tensor<2x2xf32>
    "prim.yield"(%c) : (tensor<2x2xf32>) -> ()
  }) : (tensor<5x6xf32>) -> tensor<5x2x2xf32>
  return %ys : tensor<5x2x2xf32>
}

// CHECK-LABEL: func.func @a_broadcast_adds_its_axes_after_the_batch(
// CHECK-NEXT: %[[SPACED:.*]] = "prim.reshape"(%arg0) {shape = [5, 1, 3]}
// CHECK-NEXT: %[[YS:.*]] = "prim.broadcast"(%[[SPACED]]) {shape = [5, 5, 3]}
// CHECK-NEXT: return %[[YS]] :
func.func @a_broadcast_adds_its_axes_after_the_batch(%xs: tensor<5x3xf32>) -> tensor<5x5x3xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<3xf32>):
    %y = "prim.broadcast"(%x) {shape = [5, 3]} : (tensor<3xf32>) -> tensor<5x3xf32>
    "prim.yield"(%y) : (tensor<5x3xf32>) -> ()
  }) : (tensor<5x3xf32>) -> tensor<5x5x3xf32>
  return %ys : tensor<5x5x3xf32>
}

// CHECK-LABEL: func.func @reductions_and_scans_move_up_one_axis(
// CHECK-NEXT: %[[A:.*]] = "prim.scan"(%arg0) {axis = 2 : i64, combine = "add"}
// CHECK-NEXT: %[[B:.*]] = "prim.reduce"(%[[A]]) {axes = [1], combine = "max"}
// CHECK-NEXT: return %[[B]] :
func.func @reductions_and_scans_move_up_one_axis(%xs: tensor<5x2x3xf32>) -> tensor<5x3xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<2x3xf32>):
    %a = "prim.scan"(%x) {axis = 1, combine = "add"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %b = "prim.reduce"(%a) {axes = [0], combine = "max"} : (tensor<2x3xf32>) -> tensor<3xf32>
    "prim.yield"(%b) : (tensor<3xf32>) -> ()
  }) : (tensor<5x2x3xf32>) -> tensor<5x3xf32>
  return %ys : tensor<5x3xf32>
}

// CHECK-LABEL: func.func @concat_and_pad_leave_the_batch_alone(
// CHECK-NEXT: %[[WIDE:.*]] = "prim.broadcast"(%arg1) {shape = [5, 2]}
// CHECK-NEXT: %[[A:.*]] = "prim.concat"(%arg0, %[[WIDE]]) {axis = 1 : i64}
// CHECK-NEXT: %[[B:.*]] = "prim.pad"(%[[A]], %arg2) {low = [0, 1], shape = [5, 7], step = [1, 1]}
// CHECK-NEXT: return %[[B]] :
func.func @concat_and_pad_leave_the_batch_alone(%xs: tensor<5x3xf32>, %shared: tensor<2xf32>, %fill: tensor<f32>) -> tensor<5x7xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<3xf32>):
    %a = "prim.concat"(%x, %shared) {axis = 0} : (tensor<3xf32>, tensor<2xf32>) -> tensor<5xf32>
    %b = "prim.pad"(%a, %fill) {low = [1], step = [1], shape = [7]} : (tensor<5xf32>, tensor<f32>) -> tensor<7xf32>
    "prim.yield"(%b) : (tensor<7xf32>) -> ()
  }) : (tensor<5x3xf32>) -> tensor<5x7xf32>
  return %ys : tensor<5x7xf32>
}

// CHECK-LABEL: func.func @a_gather_from_a_shared_table(
// CHECK-NEXT: %[[FOUND:.*]] = "prim.gather"(%arg1, %arg0) {axis = 1 : i64, batch_dims = 0 : i64}
// CHECK-NEXT: %[[YS:.*]] = "prim.transpose"(%[[FOUND]]) {perm = [1, 0, 2]}
// CHECK-NEXT: return %[[YS]] :
func.func @a_gather_from_a_shared_table(%ids: tensor<5x4xi32>, %table: tensor<2x9xf32>) -> tensor<5x2x4xf32> {
  %ys = "gk.mapped"(%ids) ({
  ^bb0(%i: tensor<4xi32>):
    %y = "prim.gather"(%table, %i) {axis = 1, batch_dims = 0} : (tensor<2x9xf32>, tensor<4xi32>) -> tensor<2x4xf32>
    "prim.yield"(%y) : (tensor<2x4xf32>) -> ()
  }) : (tensor<5x4xi32>) -> tensor<5x2x4xf32>
  return %ys : tensor<5x2x4xf32>
}

// CHECK-LABEL: func.func @a_gather_from_a_table_for_each_row(
// CHECK-NEXT: %[[YS:.*]] = "prim.gather"(%arg0, %arg1) {axis = 1 : i64, batch_dims = 1 : i64}
// CHECK-NEXT: return %[[YS]] :
func.func @a_gather_from_a_table_for_each_row(%tables: tensor<5x9xf32>, %ids: tensor<5x4xi32>) -> tensor<5x4xf32> {
  %ys = "gk.mapped"(%tables, %ids) ({
  ^bb0(%table: tensor<9xf32>, %i: tensor<4xi32>):
    %y = "prim.gather"(%table, %i) {axis = 0, batch_dims = 0} : (tensor<9xf32>, tensor<4xi32>) -> tensor<4xf32>
    "prim.yield"(%y) : (tensor<4xf32>) -> ()
  }) : (tensor<5x9xf32>, tensor<5x4xi32>) -> tensor<5x4xf32>
  return %ys : tensor<5x4xf32>
}

// Index 3 is outside its own row, and must not land in the next.
// CHECK-LABEL: func.func @a_scatter_numbers_the_rows_of_all_tables(
// CHECK-NEXT: %[[PLACES:.*]] = "prim.constant"() {value = dense<[1, -1, 4, -1]>
// CHECK-NEXT: %[[TABLE:.*]] = "prim.reshape"(%arg0) {shape = [6]}
// CHECK-NEXT: %[[NEW:.*]] = "prim.reshape"(%arg1) {shape = [4]}
// CHECK-NEXT: %[[FLAT:.*]] = "prim.scatter"(%[[TABLE]], %[[PLACES]], %[[NEW]]) {combine = "add"}
// CHECK-NEXT: %[[YS:.*]] = "prim.reshape"(%[[FLAT]]) {shape = [2, 3]}
// CHECK-NEXT: return %[[YS]] :
func.func @a_scatter_numbers_the_rows_of_all_tables(%tables: tensor<2x3xf32>, %updates: tensor<2x2xf32>) -> tensor<2x3xf32> {
  %indices = "prim.constant"() {value = dense<[1, 3]> : tensor<2xi64>} : () -> tensor<2xi64>
  %ys = "gk.mapped"(%tables, %updates) ({
  ^bb0(%table: tensor<3xf32>, %new: tensor<2xf32>):
    %y = "prim.scatter"(%table, %indices, %new) {combine = "add"} : (tensor<3xf32>, tensor<2xi64>, tensor<2xf32>) -> tensor<3xf32>
    "prim.yield"(%y) : (tensor<3xf32>) -> ()
  }) : (tensor<2x3xf32>, tensor<2x2xf32>) -> tensor<2x3xf32>
  return %ys : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @weights_for_each_row_make_a_batch_matmul(
// CHECK-NEXT: %[[XS:.*]] = "prim.broadcast"(%arg0) {shape = [5, 2, 3]}
// CHECK-NEXT: %[[YS:.*]] = "prim.dot"(%[[XS]], %arg1) {{.*}} -> tensor<5x2x4xf32>
// CHECK-NEXT: return %[[YS]] :
func.func @weights_for_each_row_make_a_batch_matmul(%x: tensor<2x3xf32>, %ws: tensor<5x3x4xf32>) -> tensor<5x2x4xf32> {
  %ys = "gk.mapped"(%ws) ({
  ^bb0(%w: tensor<3x4xf32>):
    %y = "prim.dot"(%x, %w) : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    "prim.yield"(%y) : (tensor<2x4xf32>) -> ()
  }) : (tensor<5x3x4xf32>) -> tensor<5x2x4xf32>
  return %ys : tensor<5x2x4xf32>
}

// CHECK-LABEL: func.func @a_shared_filter_takes_one_longer_batch(
// CHECK-NEXT: %[[IMAGES:.*]] = "prim.reshape"(%arg0) {shape = [10, 6, 1]}
// CHECK-NEXT: %[[CONV:.*]] = "prim.conv"(%[[IMAGES]], %arg1) {dilations = [1], groups = 1 : i64, low = [0], size = [4], strides = [1]}
// CHECK-NEXT: %[[YS:.*]] = "prim.reshape"(%[[CONV]]) {shape = [5, 2, 4, 7]}
// CHECK-NEXT: return %[[YS]] :
func.func @a_shared_filter_takes_one_longer_batch(%xs: tensor<5x2x6x1xf32>, %w: tensor<3x1x7xf32>) -> tensor<5x2x4x7xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<2x6x1xf32>):
    %y = "prim.conv"(%x, %w) {strides = [1], dilations = [1], low = [0], size = [4], groups = 1} : (tensor<2x6x1xf32>, tensor<3x1x7xf32>) -> tensor<2x4x7xf32>
    "prim.yield"(%y) : (tensor<2x4x7xf32>) -> ()
  }) : (tensor<5x2x6x1xf32>) -> tensor<5x2x4x7xf32>
  return %ys : tensor<5x2x4x7xf32>
}

// CHECK-LABEL: func.func @an_element_of_a_list_has_rows(
// CHECK-NEXT: %[[MOVED:.*]] = "prim.transpose"(%arg0) {perm = [1, 0, 2]}
// CHECK-NEXT: %[[ITEMS:.*]] = "prim.list_split"(%[[MOVED]])
// CHECK-NEXT: %[[YS:.*]] = "prim.list_get"(%[[ITEMS]]) {dtype = f32, index = 2 : i64, shape = [5, 3]}
// CHECK-NEXT: return %[[YS]] :
func.func @an_element_of_a_list_has_rows(%xs: tensor<5x4x3xf32>) -> tensor<5x3xf32> {
  %ys = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<4x3xf32>):
    %items = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
    %y = "prim.list_get"(%items) {index = 2, shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<3xf32>
    "prim.yield"(%y) : (tensor<3xf32>) -> ()
  }) : (tensor<5x4x3xf32>) -> tensor<5x3xf32>
  return %ys : tensor<5x3xf32>
}

// CHECK-LABEL: func.func @a_gradient_for_each_example(
// CHECK-NEXT: %[[DYS:.*]] = "prim.broadcast"(%arg2) {shape = [5]}
// CHECK-NEXT: %[[DWS:.*]] = "prim.mul"(%[[DYS]], %arg0)
// CHECK-NEXT: return %[[DWS]] :
func.func @a_gradient_for_each_example(%xs: tensor<5xf32>, %w: tensor<f32>, %dy: tensor<f32>) -> tensor<5xf32> {
  %dws = "gk.mapped"(%xs) ({
  ^bb0(%x: tensor<f32>):
    %y = "prim.mul"(%x, %w) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %dw = "gk.gradients"(%y, %dy, %w, %w) {variables = [""], ys = 1} : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
    "prim.yield"(%dw) : (tensor<f32>) -> ()
  }) : (tensor<5xf32>) -> tensor<5xf32>
  return %dws : tensor<5xf32>
}
