module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i64, producer = 2474 : i64}} {
  func.func @main(%arg0: tensor<?x2xf32>) -> tensor<*xf32> attributes {tf.entry_function = {control_outputs = "", inputs = "x:0", outputs = "Identity:0"}} {
    %0 = "tf.Shape"(%arg0) : (tensor<?x2xf32>) -> tensor<*xi32>
    %1 = "tf.Const"() <{value = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
    %2 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %3 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %4 = "tf.StridedSlice"(%0, %1, %2, %3) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 1 : i64}> : (tensor<*xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<*xi32>
    %5 = "tf.Const"() <{value = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
    %6 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %7 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %8 = "tf.StridedSlice"(%arg0, %5, %6, %7) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 1 : i64}> : (tensor<?x2xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<*xf32>
    %9 = "tf.Const"() <{value = dense<-1> : tensor<i32>}> : () -> tensor<i32>
    %10 = "tf.TensorListReserve"(%9, %4) <{element_dtype = f32}> : (tensor<i32>, tensor<*xi32>) -> tensor<*x!tf_type.variant>
    %11 = "tf.Const"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %12:5 = "tf.While"(%11, %8, %10, %4, %arg0) <{body = @body_3, cond = @condition_0, output_shapes = [], parallel_iterations = 10 : i64}> : (tensor<i32>, tensor<*xf32>, tensor<*x!tf_type.variant>, tensor<*xi32>, tensor<?x2xf32>) -> (tensor<*xi32>, tensor<*xf32>, tensor<*x!tf_type.variant>, tensor<*xi32>, tensor<*xf32>)
    %13 = "tf.Const"() <{value = dense<-1> : tensor<i32>}> : () -> tensor<i32>
    %14 = "tf.TensorListStack"(%12#2, %13) <{num_elements = -1 : i64}> : (tensor<*x!tf_type.variant>, tensor<i32>) -> tensor<*xf32>
    %15 = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %16 = "tf.ExpandDims"(%8, %15) : (tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
    %17 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %18 = "tf.Const"() <{value = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
    %19 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %20 = "tf.StridedSlice"(%14, %17, %18, %19) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 1 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 0 : i64}> : (tensor<*xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<*xf32>
    %21 = "tf.Const"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %22 = "tf.ConcatV2"(%16, %20, %21) : (tensor<*xf32>, tensor<*xf32>, tensor<i32>) -> tensor<*xf32>
    %23 = "tf.Identity"(%22) : (tensor<*xf32>) -> tensor<*xf32>
    return %23 : tensor<*xf32>
  }
  func.func private @body_3(%arg0: tensor<*xi32>, %arg1: tensor<*xf32>, %arg2: tensor<*x!tf_type.variant>, %arg3: tensor<*xi32>, %arg4: tensor<*xf32>) -> (tensor<*xi32>, tensor<*xf32>, tensor<*x!tf_type.variant>, tensor<*xi32>, tensor<*xf32>) {
    %0 = "tf.Const"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %1 = "tf.AddV2"(%arg0, %0) : (tensor<*xi32>, tensor<i32>) -> tensor<*xi32>
    %2 = "tf.Cast"(%arg0) <{Truncate = false}> : (tensor<*xi32>) -> tensor<*xi32>
    %3 = "tf.Pack"(%2) <{axis = 0 : i64}> : (tensor<*xi32>) -> tensor<*xi32>
    %4 = "tf.Cast"(%1) <{Truncate = false}> : (tensor<*xi32>) -> tensor<*xi32>
    %5 = "tf.Pack"(%4) <{axis = 0 : i64}> : (tensor<*xi32>) -> tensor<*xi32>
    %6 = "tf.Const"() <{value = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %7 = "tf.StridedSlice"(%arg4, %3, %5, %6) <{begin_mask = 0 : i64, ellipsis_mask = 0 : i64, end_mask = 0 : i64, new_axis_mask = 0 : i64, shrink_axis_mask = 1 : i64}> : (tensor<*xf32>, tensor<*xi32>, tensor<*xi32>, tensor<1xi32>) -> tensor<*xf32>
    %8 = "tf.AddV2"(%arg1, %7) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
    %9 = "tf.Const"() <{value = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
    %10 = "tf.Sum"(%8, %9) <{keep_dims = false}> : (tensor<*xf32>, tensor<1xi32>) -> tensor<*xf32>
    %11 = "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %12 = "tf.Greater"(%10, %11) : (tensor<*xf32>, tensor<f32>) -> tensor<*xi1>
    %13 = "tf.If"(%12, %arg1, %7) <{else_branch = @branch_2, output_shapes = [], then_branch = @branch_1}> : (tensor<*xi1>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
    %14 = "tf.Const"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %15 = "tf.AddV2"(%arg0, %14) : (tensor<*xi32>, tensor<i32>) -> tensor<*xi32>
    %16 = "tf.TensorListSetItem"(%arg2, %arg0, %13) <{resize_if_index_out_of_bounds = false}> : (tensor<*x!tf_type.variant>, tensor<*xi32>, tensor<*xf32>) -> tensor<*x!tf_type.variant>
    return %15, %13, %16, %arg3, %arg4 : tensor<*xi32>, tensor<*xf32>, tensor<*x!tf_type.variant>, tensor<*xi32>, tensor<*xf32>
  }
  func.func private @condition_0(%arg0: tensor<*xi32>, %arg1: tensor<*xf32>, %arg2: tensor<*x!tf_type.variant>, %arg3: tensor<*xi32>, %arg4: tensor<*xf32>) -> tensor<*xi1> {
    %0 = "tf.Less"(%arg0, %arg3) : (tensor<*xi32>, tensor<*xi32>) -> tensor<*xi1>
    return %0 : tensor<*xi1>
  }
  func.func private @branch_1(%arg0: tensor<*xf32>, %arg1: tensor<*xf32>) -> tensor<*xf32> {
    %0 = "tf.AddV2"(%arg0, %arg1) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
    return %0 : tensor<*xf32>
  }
  func.func private @branch_2(%arg0: tensor<*xf32>, %arg1: tensor<*xf32>) -> tensor<*xf32> {
    %0 = "tf.Const"() <{value = dense<2> : tensor<1xi32>}> : () -> tensor<1xi32>
    %1 = "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %2 = "tf.Fill"(%0, %1) : (tensor<1xi32>, tensor<f32>) -> tensor<*xf32>
    return %2 : tensor<*xf32>
  }
}
