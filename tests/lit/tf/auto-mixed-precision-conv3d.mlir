// RUN: graphkiln opt %s -p 'auto-mixed-precision,fold-casts' --verify-each --locations > %t
// RUN: filecheck %s < %t
// RUN: filecheck %s --check-prefix=NARROW < %t
// RUN: filecheck %s --check-prefix=WIDEN < %t

// Two blocks of Conv3D and batch norm, on variables.
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"Conv3D"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"FusedBatchNormV3"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"Conv3D_1"
// CHECK-DAG: -> {{\(?tensor<[^>]*}}xf16>{{.*}}"FusedBatchNormV3_1"
// NARROW-COUNT-3: "tf.Cast"{{.*}}CastToFp16
// NARROW-NOT: "tf.Cast"{{.*}}CastToFp16
// WIDEN-COUNT-1: "tf.Cast"{{.*}}CastToFp32
// WIDEN-NOT: "tf.Cast"{{.*}}CastToFp32
module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i64, producer = 2474 : i64}} {
  func.func @main(%arg0: tensor<2x8x8x8x1xf32>) -> tensor<*xf32> attributes {tf.entry_function = {control_outputs = "", inputs = "x:0", outputs = "Identity_2:0"}} {
    %0 = "tf.graph"() ({
      %1 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<3x3x3x1x6>, shared_name = "Variable"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable"])
      %2 = "tf.Identity"(%1) {_class = ["loc:@Variable"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable/read"])
      %3 = "tf.Conv3D"(%arg0, %2) <{data_format = "NDHWC", dilations = [1, 1, 1, 1, 1], padding = "SAME", strides = [1, 1, 1, 1, 1]}> : (tensor<2x8x8x8x1xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv3D:", "Conv3D"])
      %4 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_1"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_1"])
      %5 = "tf.Identity"(%4) {_class = ["loc:@Variable_1"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_1/read"])
      %6 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_2"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_2"])
      %7 = "tf.Identity"(%6) {_class = ["loc:@Variable_2"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_2/read"])
      %8 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const"])
      %9 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const_1"])
      %10:6 = "tf.FusedBatchNormV3"(%3, %5, %7, %8, %9) <{data_format = "NDHWC", epsilon = 1.000000e-03 : f32, exponential_avg_factor = 1.000000e+00 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<0xf32>, tensor<0xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormV3:", "FusedBatchNormV3"])
      %11 = "tf.Identity"(%10#0) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity"])
      %12 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<3x3x3x6x6>, shared_name = "Variable_3"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_3"])
      %13 = "tf.Identity"(%12) {_class = ["loc:@Variable_3"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_3/read"])
      %14 = "tf.Conv3D"(%11, %13) <{data_format = "NDHWC", dilations = [1, 1, 1, 1, 1], padding = "SAME", strides = [1, 1, 1, 1, 1]}> : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32> loc(fused["Conv3D:", "Conv3D_1"])
      %15 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_4"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_4"])
      %16 = "tf.Identity"(%15) {_class = ["loc:@Variable_4"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_4/read"])
      %17 = "tf.VariableV2"() <{container = "", shape = #tf_type.shape<6>, shared_name = "Variable_5"}> : () -> tensor<*xf32> loc(fused["VariableV2:", "Variable_5"])
      %18 = "tf.Identity"(%17) {_class = ["loc:@Variable_5"]} : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Variable_5/read"])
      %19 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const_2"])
      %20 = "tf.Const"() <{value = dense<> : tensor<0xf32>}> : () -> tensor<0xf32> loc(fused["Const:", "Const_3"])
      %21:6 = "tf.FusedBatchNormV3"(%14, %16, %18, %19, %20) <{data_format = "NDHWC", epsilon = 1.000000e-03 : f32, exponential_avg_factor = 1.000000e+00 : f32, is_training = true}> : (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<0xf32>, tensor<0xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) loc(fused["FusedBatchNormV3:", "FusedBatchNormV3_1"])
      %22 = "tf.Identity"(%21#0) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_1"])
      %23 = "tf.Identity"(%22) : (tensor<*xf32>) -> tensor<*xf32> loc(fused["Identity:", "Identity_2"])
      "tf.fetch"(%23) : (tensor<*xf32>) -> () loc(unknown)
    }) : () -> tensor<*xf32> loc(unknown)
    return %0 : tensor<*xf32> loc(unknown)
  }
}
