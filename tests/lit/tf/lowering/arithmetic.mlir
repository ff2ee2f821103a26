// RUN: graphkiln opt %s -p lower-to-prim,dce --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @broadcasting_becomes_explicit(
// CHECK-NEXT: %[[X:.*]] = "prim.broadcast"(%arg0) {shape = [2, 3]}
// CHECK-NEXT: %[[Y:.*]] = "prim.broadcast"(%arg1) {shape = [2, 3]}
// CHECK-NEXT: %[[Z:.*]] = "prim.sub"(%[[X]], %[[Y]])
// CHECK-NEXT: return %[[Z]] : tensor<2x3xf32>
func.func @broadcasting_becomes_explicit(%x: tensor<2x1xf32>, %y: tensor<3xf32>) -> tensor<*xf32> {
  %z = "tf.Sub"(%x, %y) : (tensor<2x1xf32>, tensor<3xf32>) -> tensor<*xf32>
  return %z : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @greater_swaps_its_operands(
// CHECK-NEXT: %[[Z:.*]] = "prim.lt"(%arg1, %arg0)
// CHECK-NEXT: return %[[Z]] :
func.func @greater_swaps_its_operands(%x: tensor<f32>, %y: tensor<f32>) -> tensor<i1> {
  %z = "tf.Greater"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %z : tensor<i1>
}

// -----

// CHECK-LABEL: func.func @a_squared_difference_subtracts_once(
// CHECK-NEXT: %[[GAP:.*]] = "prim.sub"(%arg0, %arg1)
// CHECK-NEXT: %[[Z:.*]] = "prim.mul"(%[[GAP]], %[[GAP]])
// CHECK-NEXT: return %[[Z]] :
func.func @a_squared_difference_subtracts_once(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %z = "tf.SquaredDifference"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @floor_division_of_floats(
// CHECK-NEXT: %[[QUOTIENT:.*]] = "prim.div"(%arg0, %arg1)
// CHECK-NEXT: %[[Z:.*]] = "prim.floor"(%[[QUOTIENT]])
// CHECK-NEXT: return %[[Z]] :
func.func @floor_division_of_floats(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %z = "tf.FloorDiv"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @an_integer_divisor_is_checked_first(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0>
// CHECK: %[[NONZERO:.*]] = "prim.ne"(%arg1, %{{[^,)]*}})
// CHECK-NEXT: "prim.check"(%[[NONZERO]]) {{.*}}message = ["Integer division by zero"]
// CHECK-NEXT: %[[Z:.*]] = "prim.floor_div"(%arg0, %arg1)
// CHECK-NEXT: return %[[Z]] :
func.func @an_integer_divisor_is_checked_first(%x: tensor<2xi32>, %y: tensor<2xi32>) -> tensor<2xi32> {
  %z = "tf.FloorDiv"(%x, %y) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %z : tensor<2xi32>
}

// -----

// CHECK-LABEL: func.func @sixteen_bits_round_once(
// CHECK-NEXT: %[[WIDE:.*]] = "prim.cast"(%arg0) {dtype = f32}
// CHECK-NEXT: %[[ROOT:.*]] = "prim.sqrt"(%[[WIDE]])
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"() {value = dense<1.000000e+00> : tensor<f32>
// CHECK-NEXT: %[[INVERSE:.*]] = "prim.div"(%[[ONE]], %[[ROOT]])
// CHECK-NEXT: %[[Y:.*]] = "prim.cast"(%[[INVERSE]]) {dtype = f16}
// CHECK-NEXT: return %[[Y]] :
func.func @sixteen_bits_round_once(%x: tensor<f16>) -> tensor<f16> {
  %y = "tf.Rsqrt"(%x) : (tensor<f16>) -> tensor<f16>
  return %y : tensor<f16>
}

// -----

// CHECK-LABEL: func.func @the_lower_limit_of_a_clip_wins(
// CHECK-NEXT: %[[BELOW:.*]] = "prim.min"(%arg0, %arg2)
// CHECK-NEXT: %[[Y:.*]] = "prim.max"(%[[BELOW]], %arg1)
// CHECK-NEXT: return %[[Y]] :
func.func @the_lower_limit_of_a_clip_wins(%x: tensor<f32>, %low: tensor<f32>, %high: tensor<f32>) -> tensor<f32> {
  %y = "tf.ClipByValue"(%x, %low, %high) : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @a_vector_condition_picks_rows(
// CHECK-NEXT: %[[COLUMN:.*]] = "prim.reshape"(%arg0) {shape = [2, 1]}
// CHECK-NEXT: %[[MASK:.*]] = "prim.broadcast"(%[[COLUMN]]) {shape = [2, 2]}
// CHECK-NEXT: %[[Z:.*]] = "prim.select"(%[[MASK]], %arg1, %arg2)
// CHECK-NEXT: return %[[Z]] :
func.func @a_vector_condition_picks_rows(%p: tensor<2xi1>, %x: tensor<2x2xf32>, %y: tensor<2x2xf32>) -> tensor<*xf32> {
  %z = "tf.Select"(%p, %x, %y) : (tensor<2xi1>, tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<*xf32>
  return %z : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_mean_divides_by_the_count(
// CHECK-NEXT: %[[SUM:.*]] = "prim.reduce"(%arg0) {axes = [1], combine = "add"}
// CHECK-NEXT: %[[FOUR:.*]] = "prim.constant"() {value = dense<4.000000e+00>
// CHECK-NEXT: %[[COUNT:.*]] = "prim.broadcast"(%[[FOUR]])
// CHECK-NEXT: %[[Y:.*]] = "prim.div"(%[[SUM]], %[[COUNT]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_mean_divides_by_the_count(%x: tensor<2x4xf32>) -> tensor<*xf32> {
  %axis = "tf.Const"() <{value = dense<-1> : tensor<i32>}> : () -> tensor<i32>
  %y = "tf.Mean"(%x, %axis) : (tensor<2x4xf32>, tensor<i32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @keep_dims_leaves_unit_axes(
// CHECK-NEXT: %[[MAX:.*]] = "prim.reduce"(%arg0) {axes = [0, 2], combine = "max"}
// CHECK-NEXT: %[[Y:.*]] = "prim.reshape"(%[[MAX]]) {shape = [1, 3, 1]}
// CHECK-NEXT: return %[[Y]] :
func.func @keep_dims_leaves_unit_axes(%x: tensor<2x3x4xf32>) -> tensor<*xf32> {
  %axes = "tf.Const"() <{value = dense<[2, 0]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %y = "tf.Max"(%x, %axes) <{keep_dims = true}> : (tensor<2x3x4xf32>, tensor<2xi32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @an_exclusive_product_starts_from_one(
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"() {value = dense<1.000000e+00>
// CHECK-NEXT: %[[SHIFTED:.*]] = "prim.pad"(%arg0, %[[ONE]]) {low = [1], shape = [4], step = [1]}
// CHECK-NEXT: %[[Y:.*]] = "prim.scan"(%[[SHIFTED]]) {axis = 0 : i64, combine = "mul"}
// CHECK-NEXT: return %[[Y]] :
func.func @an_exclusive_product_starts_from_one(%x: tensor<4xf32>) -> tensor<4xf32> {
  %axis = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
  %y = "tf.Cumprod"(%x, %axis) <{exclusive = true}> : (tensor<4xf32>, tensor<i32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @an_axis_out_of_range(%x: tensor<2x3xf32>) -> tensor<*xf32> {
  %axis = "tf.Const"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
  // expected-error@+1 {{Invalid reduction dimension 2}}
  %y = "tf.Sum"(%x, %axis) : (tensor<2x3xf32>, tensor<i32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
