// RUN: graphkiln opt %s -p thaw-constants | filecheck %s

// CHECK-LABEL: func.func @written
// CHECK: %[[VALUE:.*]] = "tf.Const"
// CHECK: "tf.RefSwitch"(%[[START:[0-9]+]],
// CHECK: %[[VARIABLE:.*]] = "tf.VariableV2"(){{.*}}gk.local = true
// CHECK: %[[START]] = "tf.Assign"(%[[VARIABLE]], %[[VALUE]])
func.func @written(%p: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
  %0 = "tf.graph"() ({
    %mean = "tf.Const"() <{value = dense<1.0> : tensor<f32>}> : () -> tensor<f32>
    %no, %yes = "tf.RefSwitch"(%mean, %p) : (tensor<f32>, tensor<i1>) -> (tensor<f32>, tensor<f32>)
    %new = "tf.AssignSub"(%yes, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "tf.fetch"(%new) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func.func @only_read(
// CHECK-NEXT: %[[V0:.*]] = "tf.graph"()
// CHECK-NEXT: %[[MEAN:.*]] = "tf.Const"()
// CHECK-NEXT: %[[NOS:.*]]:2 = "tf.RefSwitch"(%[[MEAN]], %arg0)
// CHECK-NEXT: %[[VARIABLE:.*]] = "tf.VariableV2"()
// CHECK-NEXT: %[[NEW:.*]] = "tf.Assign"(%[[VARIABLE]], %[[NOS]]#1)
// CHECK-NEXT: "tf.fetch"(%[[NEW]])
// CHECK-NEXT: })
// CHECK-NEXT: return %[[V0]] :
func.func @only_read(%p: tensor<i1>) -> tensor<f32> {
  %0 = "tf.graph"() ({
    %mean = "tf.Const"() <{value = dense<1.0> : tensor<f32>}> : () -> tensor<f32>
    %no, %yes = "tf.RefSwitch"(%mean, %p) : (tensor<f32>, tensor<i1>) -> (tensor<f32>, tensor<f32>)
    %variable = "tf.VariableV2"() <{shape = #tf_type.shape<>}> : () -> tensor<f32>
    %new = "tf.Assign"(%variable, %yes) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "tf.fetch"(%new) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return %0 : tensor<f32>
}
