// RUN: graphkiln opt %s -p canonicalize --verify-each | filecheck %s

// CHECK-LABEL: func.func @transposes_cancel_across_a_layer
// CHECK-NOT: prim.transpose
// CHECK: "prim.add"(%arg0, {{.*}} -> tensor<5x2x3xf32>
// CHECK-NOT: prim.transpose
// CHECK: return
func.func @transposes_cancel_across_a_layer(%x: tensor<5x2x3xf32>, %bias: tensor<3x1xf32>) -> tensor<5x2x3xf32> {
  %0 = "prim.transpose"(%x) {perm = [0, 2, 1]} : (tensor<5x2x3xf32>) -> tensor<5x3x2xf32>
  %1 = "prim.broadcast"(%bias) {shape = [5, 3, 2]} : (tensor<3x1xf32>) -> tensor<5x3x2xf32>
  %2 = "prim.add"(%0, %1) : (tensor<5x3x2xf32>, tensor<5x3x2xf32>) -> tensor<5x3x2xf32>
  %3 = "prim.transpose"(%2) {perm = [0, 2, 1]} : (tensor<5x3x2xf32>) -> tensor<5x2x3xf32>
  return %3 : tensor<5x2x3xf32>
}

// CHECK-LABEL: func.func @a_transpose_goes_to_the_small_operand
// CHECK-NOT: "prim.transpose"(%arg0)
// CHECK: "prim.transpose"{{.*}}(tensor<2x3x1xf32>) -> tensor<1x3x2xf32>
// CHECK-NOT: "prim.transpose"
// CHECK: return
func.func @a_transpose_goes_to_the_small_operand(%arg0: tensor<8x3x2xf32>, %arg1: tensor<2x3x1xf32>) -> tensor<8x3x2xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [2, 1, 0]} : (tensor<8x3x2xf32>) -> tensor<2x3x8xf32>
  %1 = "prim.broadcast"(%arg1) {shape = [2, 3, 8]} : (tensor<2x3x1xf32>) -> tensor<2x3x8xf32>
  %2 = "prim.sub"(%0, %1) : (tensor<2x3x8xf32>, tensor<2x3x8xf32>) -> tensor<2x3x8xf32>
  %3 = "prim.transpose"(%2) {perm = [2, 1, 0]} : (tensor<2x3x8xf32>) -> tensor<8x3x2xf32>
  return %3 : tensor<8x3x2xf32>
}

// CHECK-LABEL: func.func @a_transpose_does_not_multiply
// CHECK-NEXT: %0 = "prim.transpose"(%arg0)
// CHECK-NEXT: %1 = "prim.add"(%0, %arg1)
// CHECK-NEXT: return %1
func.func @a_transpose_does_not_multiply(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = "prim.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "prim.add"(%0, %y) : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: func.func @slices_merge
// CHECK-NEXT: "prim.slice"(%arg0) {shape = [2], start = [7], step = [-2]}
func.func @slices_merge(%x: tensor<10xf32>) -> tensor<2xf32> {
  %0 = "prim.slice"(%x) {start = [1], step = [2], shape = [4]} : (tensor<10xf32>) -> tensor<4xf32>
  %1 = "prim.slice"(%0) {start = [3], step = [-1], shape = [2]} : (tensor<4xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: func.func @a_row_of_a_split_tensor
// CHECK-NEXT: %0 = "prim.slice"(%arg0) {shape = [1, 3], start = [2, 0]
// CHECK-NEXT: "prim.reshape"(%0) {shape = [3]}
func.func @a_row_of_a_split_tensor(%x: tensor<4x3xf32>) -> tensor<3xf32> {
  %0 = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
  %1 = "prim.list_get"(%0) {index = 2, shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: func.func @a_dense_layer_keeps_its_axes
// CHECK-NEXT: %0 = "prim.dot"(%arg0, %arg1)
// CHECK-NEXT: return %0
func.func @a_dense_layer_keeps_its_axes(%x: tensor<2x5x3xf32>, %w: tensor<3x4xf32>) -> tensor<2x5x4xf32> {
  %0 = "prim.reshape"(%x) {shape = [10, 3]} : (tensor<2x5x3xf32>) -> tensor<10x3xf32>
  %1 = "prim.dot"(%0, %w) : (tensor<10x3xf32>, tensor<3x4xf32>) -> tensor<10x4xf32>
  %2 = "prim.reshape"(%1) {shape = [2, 5, 4]} : (tensor<10x4xf32>) -> tensor<2x5x4xf32>
  return %2 : tensor<2x5x4xf32>
}

// CHECK-LABEL: func.func @an_empty_product_may_change_its_rows(
// CHECK-NEXT: %[[V0:.*]] = "prim.reshape"(%arg0)
// CHECK-NEXT: %[[V1:.*]] = "prim.dot"(%[[V0]], %arg1)
// CHECK-NEXT: %[[V2:.*]] = "prim.reshape"(%[[V1]])
// CHECK-NEXT: return %[[V2]] :
func.func @an_empty_product_may_change_its_rows(%x: tensor<6xf32>, %w: tensor<3x0xf32>) -> tensor<7x0xf32> {
  %0 = "prim.reshape"(%x) {shape = [2, 3]} : (tensor<6xf32>) -> tensor<2x3xf32>
  %1 = "prim.dot"(%0, %w) : (tensor<2x3xf32>, tensor<3x0xf32>) -> tensor<2x0xf32>
  %2 = "prim.reshape"(%1) {shape = [7, 0]} : (tensor<2x0xf32>) -> tensor<7x0xf32>
  return %2 : tensor<7x0xf32>
}

// CHECK-LABEL: func.func @zero_padding_joins_the_convolution(
// CHECK-NEXT: %[[CONV:.*]] = "prim.conv"(%arg0, %arg1) {dilations = [1], groups = 1 : i64, low = [3], size = [6], strides = [1]}
// CHECK-NEXT: return %[[CONV]] :
func.func @zero_padding_joins_the_convolution(%x: tensor<1x4x1xf32>, %w: tensor<3x1x1xf32>) -> tensor<1x6x1xf32> {
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.pad"(%x, %zero) {low = [0, 2, 0], step = [1, 1, 1], shape = [1, 7, 1]} : (tensor<1x4x1xf32>, tensor<f32>) -> tensor<1x7x1xf32>
  %1 = "prim.conv"(%0, %w) {strides = [1], dilations = [1], low = [1], size = [6], groups = 1} : (tensor<1x7x1xf32>, tensor<3x1x1xf32>) -> tensor<1x6x1xf32>
  return %1 : tensor<1x6x1xf32>
}

// CHECK-LABEL: func.func @a_pad_that_crops_stays(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.pad"(%arg0, %[[ZERO]])
// CHECK-NEXT: %[[V1:.*]] = "prim.conv"(%[[V0]], %arg1)
// CHECK-NEXT: return %[[V1]] :
func.func @a_pad_that_crops_stays(%x: tensor<1x4x1xf32>, %w: tensor<3x1x1xf32>) -> tensor<1x4x1xf32> {
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.pad"(%x, %zero) {low = [0, 1, 0], step = [1, 1, 1], shape = [1, 4, 1]} : (tensor<1x4x1xf32>, tensor<f32>) -> tensor<1x4x1xf32>
  %1 = "prim.conv"(%0, %w) {strides = [1], dilations = [1], low = [1], size = [4], groups = 1} : (tensor<1x4x1xf32>, tensor<3x1x1xf32>) -> tensor<1x4x1xf32>
  return %1 : tensor<1x4x1xf32>
}

// CHECK-LABEL: func.func @padding_with_ones_stays(
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[PADDED:.*]] = "prim.pad"(%arg0, %[[ONE]])
// CHECK-NEXT: %[[Y:.*]] = "prim.conv"(%[[PADDED]], %arg1)
// CHECK-NEXT: return %[[Y]] :
func.func @padding_with_ones_stays(%x: tensor<1x4x1xf32>, %w: tensor<3x1x1xf32>) -> tensor<1x4x1xf32> {
  %one = "prim.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %padded = "prim.pad"(%x, %one) {low = [0, 1, 0], step = [1, 1, 1], shape = [1, 6, 1]} : (tensor<1x4x1xf32>, tensor<f32>) -> tensor<1x6x1xf32>
  %y = "prim.conv"(%padded, %w) {strides = [1], dilations = [1], low = [0], size = [4], groups = 1} : (tensor<1x6x1xf32>, tensor<3x1x1xf32>) -> tensor<1x4x1xf32>
  return %y : tensor<1x4x1xf32>
}

// CHECK-LABEL: func.func @reshapes_merge(
// CHECK-NEXT: %[[B:.*]] = "prim.reshape"(%arg0) {shape = [3, 4]}
// CHECK-NEXT: return %[[B]], %arg0 :
func.func @reshapes_merge(%x: tensor<12xf32>) -> (tensor<3x4xf32>, tensor<12xf32>) {
  %a = "prim.reshape"(%x) {shape = [2, 6]} : (tensor<12xf32>) -> tensor<2x6xf32>
  %b = "prim.reshape"(%a) {shape = [3, 4]} : (tensor<2x6xf32>) -> tensor<3x4xf32>
  %c = "prim.reshape"(%a) {shape = [12]} : (tensor<2x6xf32>) -> tensor<12xf32>
  return %b, %c : tensor<3x4xf32>, tensor<12xf32>
}

// CHECK-LABEL: func.func @broadcasts_merge(
// CHECK-NEXT: %[[B:.*]] = "prim.broadcast"(%arg0) {shape = [5, 2, 3]}
// CHECK-NEXT: return %[[B]] :
func.func @broadcasts_merge(%x: tensor<3xf32>) -> tensor<5x2x3xf32> {
  %a = "prim.broadcast"(%x) {shape = [2, 3]} : (tensor<3xf32>) -> tensor<2x3xf32>
  %b = "prim.broadcast"(%a) {shape = [5, 2, 3]} : (tensor<2x3xf32>) -> tensor<5x2x3xf32>
  return %b : tensor<5x2x3xf32>
}

// No `n` is both 2 and 3, so a check fails first. One view from 2 to 3 would not even verify.
// CHECK-LABEL: func.func @assumptions_that_contradict_stay_apart(
// CHECK-NEXT: %[[A:.*]] = "prim.assume_shape"(%arg0)
// CHECK-NEXT: %[[B:.*]] = "prim.assume_shape"(%[[A]])
// CHECK-NEXT: return %[[B]] :
func.func @assumptions_that_contradict_stay_apart(%x: tensor<2xf32>, %other: tensor<?xf32, #gk.dims<[n]>>) -> tensor<3xf32> {
  %a = "prim.assume_shape"(%x) {shape = [#gk.dim<n>]} : (tensor<2xf32>) -> tensor<?xf32, #gk.dims<[n]>>
  %b = "prim.assume_shape"(%a) {shape = [3]} : (tensor<?xf32, #gk.dims<[n]>>) -> tensor<3xf32>
  return %b : tensor<3xf32>
}

// CHECK-LABEL: func.func @a_view_of_one_repeated_number(
// CHECK-NEXT: %[[PART:.*]] = "prim.broadcast"(%arg0) {shape = [2, 3]}
// CHECK-NEXT: return %[[PART]] :
func.func @a_view_of_one_repeated_number(%x: tensor<f32>) -> tensor<2x3xf32> {
  %wide = "prim.broadcast"(%x) {shape = [4, 6]} : (tensor<f32>) -> tensor<4x6xf32>
  %part = "prim.slice"(%wide) {start = [1, 0], step = [1, 2], shape = [2, 3]} : (tensor<4x6xf32>) -> tensor<2x3xf32>
  return %part : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @a_reshape_of_repeated_rows_stays(
// CHECK-NEXT: %[[WIDE:.*]] = "prim.broadcast"(%arg0)
// CHECK-NEXT: %[[FLAT:.*]] = "prim.reshape"(%[[WIDE]])
// CHECK-NEXT: return %[[FLAT]] :
func.func @a_reshape_of_repeated_rows_stays(%x: tensor<3xf32>) -> tensor<6xf32> {
  %wide = "prim.broadcast"(%x) {shape = [2, 3]} : (tensor<3xf32>) -> tensor<2x3xf32>
  %flat = "prim.reshape"(%wide) {shape = [6]} : (tensor<2x3xf32>) -> tensor<6xf32>
  return %flat : tensor<6xf32>
}

// CHECK-LABEL: func.func @only_a_slice_of_everything_in_order_goes(
// CHECK-NEXT: %[[REVERSED:.*]] = "prim.slice"(%arg0) {shape = [4], start = [3], step = [-1]}
// CHECK-NEXT: return %arg0, %[[REVERSED]] :
func.func @only_a_slice_of_everything_in_order_goes(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %all = "prim.slice"(%x) {start = [0], step = [1], shape = [4]} : (tensor<4xf32>) -> tensor<4xf32>
  %reversed = "prim.slice"(%x) {start = [3], step = [-1], shape = [4]} : (tensor<4xf32>) -> tensor<4xf32>
  return %all, %reversed : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: func.func @slices_with_symbolic_bounds_stay_apart(
// CHECK-NEXT: %[[A:.*]] = "prim.slice"(%arg0)
// CHECK-NEXT: %[[B:.*]] = "prim.slice"(%[[A]])
// CHECK-NEXT: return %[[B]] :
func.func @slices_with_symbolic_bounds_stay_apart(%x: tensor<?xf32, #gk.dims<[n]>>) -> tensor<2xf32> {
  %a = "prim.slice"(%x) {start = [1], step = [1], shape = [#gk.dim<n - 1>]} : (tensor<?xf32, #gk.dims<[n]>>) -> tensor<?xf32, #gk.dims<[n - 1]>>
  %b = "prim.slice"(%a) {start = [1], step = [1], shape = [2]} : (tensor<?xf32, #gk.dims<[n - 1]>>) -> tensor<2xf32>
  return %b : tensor<2xf32>
}

// CHECK-LABEL: func.func @a_slice_within_one_part(
// CHECK-NEXT: %[[PART:.*]] = "prim.slice"(%arg1) {shape = [3], start = [1], step = [1]}
// CHECK-NEXT: return %[[PART]] :
func.func @a_slice_within_one_part(%x: tensor<3xf32>, %y: tensor<4xf32>) -> tensor<3xf32> {
  %both = "prim.concat"(%x, %y) {axis = 0} : (tensor<3xf32>, tensor<4xf32>) -> tensor<7xf32>
  %part = "prim.slice"(%both) {start = [4], step = [1], shape = [3]} : (tensor<7xf32>) -> tensor<3xf32>
  return %part : tensor<3xf32>
}

// CHECK-LABEL: func.func @a_slice_across_two_parts(
// CHECK-NEXT: %[[BOTH:.*]] = "prim.concat"(%arg0, %arg1)
// CHECK-NEXT: %[[PART:.*]] = "prim.slice"(%[[BOTH]])
// CHECK-NEXT: return %[[PART]] :
func.func @a_slice_across_two_parts(%x: tensor<3xf32>, %y: tensor<4xf32>) -> tensor<2xf32> {
  %both = "prim.concat"(%x, %y) {axis = 0} : (tensor<3xf32>, tensor<4xf32>) -> tensor<7xf32>
  %part = "prim.slice"(%both) {start = [2], step = [1], shape = [2]} : (tensor<7xf32>) -> tensor<2xf32>
  return %part : tensor<2xf32>
}

// CHECK-LABEL: func.func @nested_concats_become_one(
// CHECK-NEXT: %[[ALL:.*]] = "prim.concat"(%arg0, %arg1, %arg2, %arg0) {axis = 0 : i64}
// CHECK-NEXT: return %[[ALL]] :
func.func @nested_concats_become_one(%x: tensor<2xf32>, %y: tensor<2xf32>, %z: tensor<2xf32>) -> tensor<8xf32> {
  %inner = "prim.concat"(%y, %z) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %outer = "prim.concat"(%x, %inner, %x) {axis = 0} : (tensor<2xf32>, tensor<4xf32>, tensor<2xf32>) -> tensor<8xf32>
  return %outer : tensor<8xf32>
}

// CHECK-LABEL: func.func @concats_along_different_axes(
// CHECK-NEXT: %[[INNER:.*]] = "prim.concat"(%arg0, %arg0)
// CHECK-NEXT: %[[OUTER:.*]] = "prim.concat"(%[[INNER]], %arg1)
// CHECK-NEXT: return %[[OUTER]] :
func.func @concats_along_different_axes(%x: tensor<2x2xf32>, %y: tensor<2x4xf32>) -> tensor<4x4xf32> {
  %inner = "prim.concat"(%x, %x) {axis = 1} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x4xf32>
  %outer = "prim.concat"(%inner, %y) {axis = 0} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<4x4xf32>
  return %outer : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @an_inner_concat_with_another_user(
// CHECK-NEXT: %[[INNER:.*]] = "prim.concat"(%arg0, %arg1)
// CHECK-NEXT: %[[OUTER:.*]] = "prim.concat"(%[[INNER]], %arg0)
// CHECK-NEXT: return %[[INNER]], %[[OUTER]] :
func.func @an_inner_concat_with_another_user(%x: tensor<2xf32>, %y: tensor<2xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %inner = "prim.concat"(%x, %y) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %outer = "prim.concat"(%inner, %x) {axis = 0} : (tensor<4xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %inner, %outer : tensor<4xf32>, tensor<6xf32>
}

// CHECK-LABEL: func.func @stacking_undoes_splitting(
// CHECK-NEXT: return %arg0 :
func.func @stacking_undoes_splitting(%x: tensor<4x3xf32>) -> tensor<4x3xf32> {
  %rows = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
  %y = "prim.list_stack"(%rows) {shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

// CHECK-LABEL: func.func @a_list_that_was_written_is_not_its_tensor(
// CHECK-NEXT: %[[ROWS:.*]] = "prim.list_split"(%arg0)
// CHECK-NEXT: %[[CHANGED:.*]] = "prim.list_set"(%[[ROWS]], %arg1)
// CHECK-NEXT: %[[ONE:.*]] = "prim.list_get"(%[[CHANGED]])
// CHECK-NEXT: %[[ALL:.*]] = "prim.list_stack"(%[[CHANGED]])
// CHECK-NEXT: return %[[ONE]], %[[ALL]] :
func.func @a_list_that_was_written_is_not_its_tensor(%x: tensor<4x3xf32>, %row: tensor<3xf32>) -> (tensor<3xf32>, tensor<4x3xf32>) {
  %rows = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
  %changed = "prim.list_set"(%rows, %row) {index = 1} : (!gk.list<4, tensor<3xf32>>, tensor<3xf32>) -> !gk.list<4, tensor<3xf32>>
  %one = "prim.list_get"(%changed) {index = 1, shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<3xf32>
  %all = "prim.list_stack"(%changed) {shape = [3], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<4x3xf32>
  return %one, %all : tensor<3xf32>, tensor<4x3xf32>
}

// CHECK-LABEL: func.func @reading_rows_of_the_wrong_shape_must_still_fail(
// CHECK-NEXT: %[[ROWS:.*]] = "prim.list_split"(%arg0)
// CHECK-NEXT: %[[ONE:.*]] = "prim.list_get"(%[[ROWS]])
// CHECK-NEXT: %[[ALL:.*]] = "prim.list_stack"(%[[ROWS]])
// CHECK-NEXT: return %[[ONE]], %[[ALL]] :
func.func @reading_rows_of_the_wrong_shape_must_still_fail(%x: tensor<4x3xf32>) -> (tensor<2xf32>, tensor<4x2xf32>) {
  %rows = "prim.list_split"(%x) : (tensor<4x3xf32>) -> !gk.list<4, tensor<3xf32>>
  %one = "prim.list_get"(%rows) {index = 1, shape = [2], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<2xf32>
  %all = "prim.list_stack"(%rows) {shape = [2], dtype = f32} : (!gk.list<4, tensor<3xf32>>) -> tensor<4x2xf32>
  return %one, %all : tensor<2xf32>, tensor<4x2xf32>
}

// CHECK-LABEL: func.func @dropped_pixels_are_not_convolved(
// CHECK-NEXT: [[Y:%[a-z0-9]+]] = "prim.conv"(%arg0, %arg1) {{.*}}size = [5, 4]
// CHECK-NEXT: return [[Y]]
func.func @dropped_pixels_are_not_convolved(%x: tensor<1x8x8x2xf32>, %w: tensor<3x3x2x4xf32>) -> tensor<1x5x4x4xf32> {
  %0 = "prim.conv"(%x, %w) {dilations = [1, 1], groups = 1, low = [0, 0], size = [6, 6], strides = [1, 1]} : (tensor<1x8x8x2xf32>, tensor<3x3x2x4xf32>) -> tensor<1x6x6x4xf32>
  %1 = "prim.slice"(%0) {shape = [1, 5, 4, 4], start = [0, 0, 0, 0], step = [1, 1, 1, 1]} : (tensor<1x6x6x4xf32>) -> tensor<1x5x4x4xf32>
  return %1 : tensor<1x5x4x4xf32>
}

// CHECK-LABEL: func.func @a_step_appended_to_a_cache_and_cut_off_again(
// CHECK-NEXT: return %arg0 :
func.func @a_step_appended_to_a_cache_and_cut_off_again(%cache: tensor<2x5xf32>, %step: tensor<1xf32>) -> tensor<2x5xf32> {
  %k0 = "prim.slice"(%cache) {start = [0, 0], step = [1, 1], shape = [1, 5]} : (tensor<2x5xf32>) -> tensor<1x5xf32>
  %v0 = "prim.slice"(%cache) {start = [1, 0], step = [1, 1], shape = [1, 5]} : (tensor<2x5xf32>) -> tensor<1x5xf32>
  %k1 = "prim.reshape"(%k0) {shape = [5]} : (tensor<1x5xf32>) -> tensor<5xf32>
  %v1 = "prim.reshape"(%v0) {shape = [5]} : (tensor<1x5xf32>) -> tensor<5xf32>
  %k2 = "prim.concat"(%k1, %step) {axis = 0} : (tensor<5xf32>, tensor<1xf32>) -> tensor<6xf32>
  %v2 = "prim.concat"(%v1, %step) {axis = 0} : (tensor<5xf32>, tensor<1xf32>) -> tensor<6xf32>
  %k3 = "prim.reshape"(%k2) {shape = [1, 6]} : (tensor<6xf32>) -> tensor<1x6xf32>
  %v3 = "prim.reshape"(%v2) {shape = [1, 6]} : (tensor<6xf32>) -> tensor<1x6xf32>
  %both = "prim.concat"(%k3, %v3) {axis = 0} : (tensor<1x6xf32>, tensor<1x6xf32>) -> tensor<2x6xf32>
  %old = "prim.slice"(%both) {start = [0, 0], step = [1, 1], shape = [2, 5]} : (tensor<2x6xf32>) -> tensor<2x5xf32>
  return %old : tensor<2x5xf32>
}

// CHECK-LABEL: func.func @slices_joined_in_another_order(
// CHECK: "prim.concat"
func.func @slices_joined_in_another_order(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = "prim.slice"(%x) {start = [0], step = [1], shape = [1]} : (tensor<2xf32>) -> tensor<1xf32>
  %b = "prim.slice"(%x) {start = [1], step = [1], shape = [1]} : (tensor<2xf32>) -> tensor<1xf32>
  %swapped = "prim.concat"(%b, %a) {axis = 0} : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
  return %swapped : tensor<2xf32>
}
