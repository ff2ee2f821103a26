// RUN: graphkiln opt %s -p 'auto-mixed-precision{infer-follows-allow=false},fold-casts' --verify-each --locations > %t
// RUN: filecheck %s < %t
// RUN: filecheck %s --check-prefix=NARROW < %t
// RUN: filecheck %s --check-prefix=WIDEN < %t

// A block in a disabled scope, then an enabled one, with the gradient of the input, under TensorFlow 1.15's rules.
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"Conv2D_1"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"gradients/Conv2D_1_grad/Conv2DBackpropInput"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf32>{{.*}}"Conv2D"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf32>{{.*}}"FusedBatchNormV3"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf32>{{.*}}"gradients/Conv2D_grad/Conv2DBackpropInput"
// NARROW-COUNT-2: "tf.Cast"{{.*}}CastToFp16
// NARROW-NOT: "tf.Cast"{{.*}}CastToFp16
// WIDEN-COUNT-2: "tf.Cast"{{.*}}CastToFp32
// WIDEN-NOT: "tf.Cast"{{.*}}CastToFp32
module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i64, producer = 2474 : i64}} {
  func.func @main(%arg0: tensor<2x8x8x1xf32>) -> (tensor<*xf32>, tensor<*xf32>) attributes {tf.entry_function = {control_outputs = "", inputs = "x:0", outputs = "Identity_2:0,Identity_3:0"}} {
    %0:2 = "tf.graph"() ({
      %1 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<3x3x1x6>, shared_name = "Variable"}> {_AutoMixedPrecisionScopeInclude = false} : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable"])
      %2 = "tf.Identity"(%1) {_AutoMixedPrecisionScopeInclude = false, _class = ["loc:@Variable"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable/read"])
      %3 = "tf.Conv2D"(%arg0, %2) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> {_AutoMixedPrecisionScopeInclude = false} : (tensor<2x8x8x1xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2D:", "Conv2D"])
      %4 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_1"}> {_AutoMixedPrecisionScopeInclude = false} : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_1"])
      %5 = "tf.Identity"(%4) {_AutoMixedPrecisionScopeInclude = false, _class = ["loc:@Variable_1"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_1/read"])
      %6 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_2"}> {_AutoMixedPrecisionScopeInclude = false} : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_2"])
      %7 = "tf.Identity"(%6) {_AutoMixedPrecisionScopeInclude = false, _class = ["loc:@Variable_2"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_2/read"])
      %8 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> {_AutoMixedPrecisionScopeInclude = false} : () -> tensor<0xf32> loc(fused["Const:", "Const"])
      %9 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> {_AutoMixedPrecisionScopeInclude = false} : () -> tensor<0xf32> loc(fused["Const:", "Const_1"])
      %10:6 = "tf.FusedBatchNormV3"(%3, %5, %7, %8, %9) <{data_format = "NHWC", epsilon = 1.000000e-03 : f32, exponential_avg_factor = 1.000000e+00 : f32, is_training = true}> {_AutoMixedPrecisionScopeInclude = false} : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<0xf32>, tensor<0xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormV3:", "FusedBatchNormV3"])
      %11 = "tf.Identity"(%10#0) {_AutoMixedPrecisionScopeInclude = false} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity"])
      %12 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<3x3x6x6>, shared_name = "Variable_3"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_3"])
      %13 = "tf.Identity"(%12) {_class = ["loc:@Variable_3"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_3/read"])
      %14 = "tf.Conv2D"(%11, %13) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2D:", "Conv2D_1"])
      %15 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_4"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_4"])
      %16 = "tf.Identity"(%15) {_class = ["loc:@Variable_4"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_4/read"])
      %17 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_5"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_5"])
      %18 = "tf.Identity"(%17) {_class = ["loc:@Variable_5"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_5/read"])
      %19 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const_2"])
      %20 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const_3"])
      %21:6 = "tf.FusedBatchNormV3"(%14, %16, %18, %19, %20) <{data_format = "NHWC", epsilon = 1.000000e-03 : f32, exponential_avg_factor = 1.000000e+00 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<0xf32>, tensor<0xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormV3:", "FusedBatchNormV3_1"])
      %22 = "tf.Identity"(%21#0) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_1"])
      %23 = "tf.Const"() <{value = dense<1.000000e+00> : tensor<2x8x8x6xf32>}> : () -> tensor<2x8x8x6xf32> loc(fused["Const:", "Const_4"])
      %24 = "tf.Identity"(%23) : (tensor<2x8x8x6xf32>) -> tensor<*xf32> loc(fused["Identity:", "gradients/grad_ys_0"])
      %25:5 = "tf.FusedBatchNormGradV3"(%24, %14, %16, %21#3, %21#4, %21#5) <{data_format = "NHWC", epsilon = 1.000000e-03 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormGradV3:", "gradients/FusedBatchNormV3_1_grad/FusedBatchNormGradV3"])
      %26:2 = "tf.ShapeN"(%11, %13) : (tensor<*xf32>, tensor<*xf32>) -> (tensor<*xi32>, tensor<*xi32>) loc(fused["ShapeN:", "gradients/Conv2D_1_grad/ShapeN"])
      %27 = "tf.Conv2DBackpropInput"(%26#0, %13, %25#0) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<*xi32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2DBackpropInput:", "gradients/Conv2D_1_grad/Conv2DBackpropInput"])
      %28:5 = "tf.FusedBatchNormGradV3"(%27, %3, %5, %10#3, %10#4, %10#5) <{data_format = "NHWC", epsilon = 1.000000e-03 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormGradV3:", "gradients/FusedBatchNormV3_grad/FusedBatchNormGradV3"])
      %29:2 = "tf.ShapeN"(%arg0, %2) : (tensor<2x8x8x1xf32>, tensor<*xf32>) -> (tensor<*xi32>, tensor<*xi32>) loc(fused["ShapeN:", "gradients/Conv2D_grad/ShapeN"])
      %30 = "tf.Conv2DBackpropInput"(%29#0, %2, %28#0) <{data_format = "NHWC", dilations = [1, 1, 1, 1], explicit_paddings = [], padding = "SAME", strides = [1, 1, 1, 1], use_cudnn_on_gpu = true}> : (tensor<*xi32>, tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv2DBackpropInput:", "gradients/Conv2D_grad/Conv2DBackpropInput"])
      %31 = "tf.Identity"(%22) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_2"])
      %32 = "tf.Identity"(%30) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_3"])
      "tf.fetch"(%31, %32) : (tensor<*xf32>, tensor<*xf32>) -> () loc(unknown)
    }) : () -> (tensor<*xf32>, tensor<*xf32>) loc(unknown)
    return %0#0, %0#1 : tensor<*xf32>, tensor<*xf32> loc(unknown)
  }
}
