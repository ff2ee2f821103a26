// RUN: graphkiln opt %s -p 'auto-mixed-precision,fold-casts' --verify-each --locations > %t
// RUN: filecheck %s < %t

// Convolution, batch norm, dropout, add and convolution, with the gradient of the input.
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"Conv2D"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"FusedBatchNormV3"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"add"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"Conv2D_1"
module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i64, producer = 2474 : i64}} {
  func.func @main(%arg0: tensor<2x8x8x1xf32>) -> (tensor<*xf32>, tensor<*xf32>) attributes {tf.entry_function = {control_outputs = "", inputs = "x:0", outputs = "Identity_1:0,Identity_2:0"}} {
    %0:2 = "tf.graph"() ({
      %1 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<3x3x1x6>, shared_name = "Variable"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable"])
      %2 = "tf.Identity"(%1) {_class = ["loc:@Variable"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable/read"])
      %3 = "tf.Conv2D"(%arg0, %2) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<2x8x8x1xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2D:", "Conv2D"])
      %4 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_1"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_1"])
      %5 = "tf.Identity"(%4) {_class = ["loc:@Variable_1"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_1/read"])
      %6 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_2"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_2"])
      %7 = "tf.Identity"(%6) {_class = ["loc:@Variable_2"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_2/read"])
      %8 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const"])
      %9 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const_1"])
      %10:6 = "tf.FusedBatchNormV3"(%3, %5, %7, %8, %9) <{data_format = "NHWC", epsilon = 1.000000e-03 : f32, exponential_avg_factor = 1.000000e+00 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<0xf32>, tensor<0xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormV3:", "FusedBatchNormV3"])
      %11 = "tf.Identity"(%10#0) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity"])
      %12 = "tf.Const"() <{value = dense<2.000000e+00> : tensor<f32>}> : () -> tensor<f32> loc(fused["Const:", "dropout/Const"])
      %13 = "tf.Mul"(%11, %12) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32> loc(fused["Mul:", "dropout/Mul"])
      %14 = "tf.Const"() <{value = dense<[2, 8, 8, 6]> : tensor<4xi32>}> : () -> tensor<4xi32> loc(fused["Const:", "dropout/Shape"])
      %15 = "tf.RandomUniform"(%14) <{seed = 87654321 : i64, seed2 = 3 : i64}> : (tensor<4xi32>) -> tensor<*xf32> loc(fused["RandomUniform:", "dropout/random_uniform/RandomUniform"])
      %16 = "tf.Const"() <{value = dense<5.000000e-01> : tensor<f32>}> : () -> tensor<f32> loc(fused["Const:", "dropout/GreaterEqual/y"])
      %17 = "tf.GreaterEqual"(%15, %16) : (tensor<*xf32>, tensor<f32>) -> tensor<*xi1> loc(fused["GreaterEqual:", "dropout/GreaterEqual"])
      %18 = "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32> loc(fused["Const:", "dropout/Const_1"])
      %19 = "tf.SelectV2"(%17, %13, %18) : (tensor<*xi1>, tensor<*xf32>, tensor<f32>) -> tensor<*xf32> loc(fused["SelectV2:", "dropout/SelectV2"])
      %20 = "tf.Const"() <{value = dense<1.000000e+00> : tensor<f32>}> : () -> tensor<f32> loc(fused["Const:", "add/y"])
      %21 = "tf.AddV2"(%19, %20) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32> loc(fused["AddV2:", "add"])
      %22 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<3x3x6x2>, shared_name = "Variable_3"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_3"])
      %23 = "tf.Identity"(%22) {_class = ["loc:@Variable_3"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_3/read"])
      %24 = "tf.Conv2D"(%21, %23) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2D:", "Conv2D_1"])
      %25 = "tf.Const"() <{value = dense<1.000000e+00> : tensor<2x8x8x2xf32>}> : () -> tensor<2x8x8x2xf32> loc(fused["Const:", "Const_2"])
      %26 = "tf.Identity"(%25) : (tensor<2x8x8x2xf32>) -> tensor<*xf32> loc(fused["Identity:", "gradients/grad_ys_0"])
      %27:2 = "tf.ShapeN"(%21, %23) : (tensor<*xf32>, tensor<*xf32>) -> (tensor<*xi32>, tensor<*xi32>) loc(fused["ShapeN:", "gradients/Conv2D_1_grad/ShapeN"])
      %28 = "tf.Conv2DBackpropInput"(%27#0, %23, %26) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<*xi32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2DBackpropInput:", "gradients/Conv2D_1_grad/Conv2DBackpropInput"])
      %29 = "tf.Const"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32> loc(fused["Const:", "gradients/dropout/SelectV2_grad/zeros"])
      %30 = "tf.SelectV2"(%17, %28, %29) : (tensor<*xi1>, tensor<*xf32>, tensor<f32>) -> tensor<*xf32> loc(fused["SelectV2:", "gradients/dropout/SelectV2_grad/SelectV2"])
      %31 = "tf.Mul"(%30, %12) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32> loc(fused["Mul:", "gradients/dropout/Mul_grad/Mul"])
      %32:5 = "tf.FusedBatchNormGradV3"(%31, %3, %5, %10#3, %10#4, %10#5) <{data_format = "NHWC", epsilon = 1.000000e-03 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormGradV3:", "gradients/FusedBatchNormV3_grad/FusedBatchNormGradV3"])
      %33:2 = "tf.ShapeN"(%arg0, %2) : (tensor<2x8x8x1xf32>, tensor<*xf32>) -> (tensor<*xi32>, tensor<*xi32>) loc(fused["ShapeN:", "gradients/Conv2D_grad/ShapeN"])
      %34 = "tf.Conv2DBackpropInput"(%33#0, %2, %32#0) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<*xi32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2DBackpropInput:", "gradients/Conv2D_grad/Conv2DBackpropInput"])
      %35 = "tf.Identity"(%24) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_1"])
      %36 = "tf.Identity"(%34) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_2"])
      "tf.fetch"(%35, %36) : (tensor<*xf32>, tensor<*xf32>) -> () loc(unknown)
    }) : () -> (tensor<*xf32>, tensor<*xf32>) loc(unknown)
    return %0#0, %0#1 : tensor<*xf32>, tensor<*xf32> loc(unknown)
  }
}
