// RUN: graphkiln opt %s -p lower-to-prim,dce --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @pack_joins_along_a_new_axis(
// CHECK-NEXT: %[[X:.*]] = "prim.reshape"(%arg0) {shape = [3, 1]}
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%arg1) {shape = [3, 1]}
// CHECK-NEXT: %[[Z:.*]] = "prim.concat"(%[[X]], %[[Y]]) {axis = 1 : i64}
// CHECK-NEXT: return %[[Z]] :
func.func @pack_joins_along_a_new_axis(%x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<*xf32> {
  %z = "tf.Pack"(%x, %y) <{axis = -1}> : (tensor<3xf32>, tensor<3xf32>) -> tensor<*xf32>
  return %z : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @split_is_slices(
// CHECK-NEXT: %[[A:.*]] = "prim.slice"(%arg0) {shape = [2, 3], start = [0, 0], step = [1, 1]}
// CHECK-NEXT: %[[B:.*]] = "prim.slice"(%arg0) {shape = [2, 3], start = [0, 3], step = [1, 1]}
// CHECK-NEXT: return %[[A]], %[[B]] :
func.func @split_is_slices(%x: tensor<2x6xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %axis = "tf.Const"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
  %a, %b = "tf.Split"(%axis, %x) : (tensor<i32>, tensor<2x6xf32>) -> (tensor<*xf32>, tensor<*xf32>)
  return %a, %b : tensor<*xf32>, tensor<*xf32>
}

// -----

// x[-1, ::-2]
// CHECK-LABEL: func.func @a_strided_slice_with_masks(
// CHECK-NEXT: %[[PART:.*]] = "prim.slice"(%arg0) {shape = [1, 3], start = [2, 4], step = [1, -2]}
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%[[PART]]) {shape = [3]}
// CHECK-NEXT: return %[[Y]] :
func.func @a_strided_slice_with_masks(%x: tensor<3x5xf32>) -> tensor<*xf32> {
  %begin = "tf.Const"() <{value = dense<[-1, 0]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %end = "tf.Const"() <{value = dense<[0, 0]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %strides = "tf.Const"() <{value = dense<[1, -2]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %y = "tf.StridedSlice"(%x, %begin, %end, %strides) <{begin_mask = 2, end_mask = 2, shrink_axis_mask = 1}> : (tensor<3x5xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @pad_fills_with_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[Y:.*]] = "prim.pad"(%arg0, %[[ZERO]]) {low = [1, 2], shape = [3, 9], step = [1, 1]}
// CHECK-NEXT: return %[[Y]] :
func.func @pad_fills_with_zero(%x: tensor<2x3xf32>) -> tensor<*xf32> {
  %margins = "tf.Const"() <{value = dense<[[1, 0], [2, 4]]> : tensor<2x2xi32>}> : () -> tensor<2x2xi32>
  %y = "tf.Pad"(%x, %margins) : (tensor<2x3xf32>, tensor<2x2xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @tile_repeats_the_whole_and_not_each_element(
// CHECK-NEXT: %[[ROW:.*]] = "prim.reshape"(%arg0) {shape = [1, 3]}
// CHECK-NEXT: %[[ROWS:.*]] = "prim.broadcast"(%[[ROW]]) {shape = [2, 3]}
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%[[ROWS]]) {shape = [6]}
// CHECK-NEXT: return %[[Y]] :
func.func @tile_repeats_the_whole_and_not_each_element(%x: tensor<3xf32>) -> tensor<*xf32> {
  %times = "tf.Const"() <{value = dense<2> : tensor<1xi32>}> : () -> tensor<1xi32>
  %y = "tf.Tile"(%x, %times) : (tensor<3xf32>, tensor<1xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_gather_checks_indices_that_are_fed(
// CHECK: "prim.check"({{.*}}, %arg1) {{.*}}is not in [0,
// CHECK-NEXT: %[[Y:.*]] = "prim.gather"(%arg0, %arg1) {axis = 0 : i64, batch_dims = 0 : i64}
// CHECK-NEXT: return %[[Y]] :
func.func @a_gather_checks_indices_that_are_fed(%x: tensor<5x2xf32>, %i: tensor<3xi64>) -> tensor<*xf32> {
  %axis = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
  %y = "tf.GatherV2"(%x, %i, %axis) : (tensor<5x2xf32>, tensor<3xi64>, tensor<i32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_gather_does_not_check_constants_again(
// CHECK-NEXT: %[[INDICES:.*]] = "prim.constant"() {value = dense<[4, 0, 1]>
// CHECK-NEXT: %[[Y:.*]] = "prim.gather"(%arg0, %[[INDICES]]) {axis = 0 : i64, batch_dims = 0 : i64}
// CHECK-NEXT: return %[[Y]] :
func.func @a_gather_does_not_check_constants_again(%x: tensor<5x2xf32>) -> tensor<*xf32> {
  %axis = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
  %i = "tf.Const"() <{value = dense<[4, 0, 1]> : tensor<3xi64>}> : () -> tensor<3xi64>
  %y = "tf.GatherV2"(%x, %i, %axis) : (tensor<5x2xf32>, tensor<3xi64>, tensor<i32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @top_k_gathers_the_front_of_a_sort(
// CHECK-NEXT: %[[ORDER:.*]] = "prim.argsort"(%arg0) {descending = true}
// CHECK-NEXT: %[[FRONT:.*]] = "prim.slice"(%[[ORDER]]) {shape = [2, 3], start = [0, 0], step = [1, 1]}
// CHECK-NEXT: %[[VALUES:.*]] = "prim.gather"(%arg0, %[[FRONT]]) {axis = 1 : i64, batch_dims = 1 : i64}
// CHECK-NEXT: %[[INDICES:.*]] = "prim.cast"(%[[FRONT]]) {dtype = i32}
// CHECK-NEXT: return %[[VALUES]], %[[INDICES]] :
func.func @top_k_gathers_the_front_of_a_sort(%x: tensor<2x5xf32>) -> (tensor<*xf32>, tensor<*xi32>) {
  %k = "tf.Const"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
  %values, %indices = "tf.TopKV2"(%x, %k) : (tensor<2x5xf32>, tensor<i32>) -> (tensor<*xf32>, tensor<*xi32>)
  return %values, %indices : tensor<*xf32>, tensor<*xi32>
}

// -----

// CHECK-LABEL: func.func @a_segment_sum_scatters_into_zeros(
// CHECK-NEXT: %[[IDS:.*]] = "prim.constant"() {value = dense<[1, -1, 1]>
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0.000000e+00>
// CHECK-NEXT: %[[ZEROS:.*]] = "prim.broadcast"(%[[ZERO]]) {shape = [4, 2]}
// CHECK-NEXT: %[[Y:.*]] = "prim.scatter"(%[[ZEROS]], %[[IDS]], %arg0) {combine = "add"}
// CHECK-NEXT: return %[[Y]] :
func.func @a_segment_sum_scatters_into_zeros(%x: tensor<3x2xf32>) -> tensor<*xf32> {
  %ids = "tf.Const"() <{value = dense<[1, -1, 1]> : tensor<3xi64>}> : () -> tensor<3xi64>
  %count = "tf.Const"() <{value = dense<4> : tensor<i32>}> : () -> tensor<i32>
  %y = "tf.UnsortedSegmentSum"(%x, %ids, %count) : (tensor<3x2xf32>, tensor<3xi64>, tensor<i32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

func.func @a_reshape_to_another_size(%x: tensor<2x3xf32>) -> tensor<*xf32> {
  %shape = "tf.Const"() <{value = dense<[4, -1]> : tensor<2xi32>}> : () -> tensor<2xi32>
  // expected-error@+1 {{a tensor with 6 values, but the requested shape is [4,-1]}}
  %y = "tf.Reshape"(%x, %shape) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
