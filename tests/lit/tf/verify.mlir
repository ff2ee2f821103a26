// RUN: graphkiln opt %s --split-input-file --verify-diagnostics | filecheck %s

// TensorFlow's own text leaves these attributes to the types.
// CHECK-LABEL: func.func @implied_attributes
// CHECK-NEXT: "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2x?>, shared_name = "v"}>
func.func @implied_attributes() {
  %0 = "tf.VarHandleOp"() <{shared_name = "v"}> : () -> tensor<!tf_type.resource<tensor<2x?xf32>>>
  return
}

// -----

func.func @mixed_types(%x: tensor<f32>, %i: tensor<i32>) {
  // expected-error@+1 {{Input 1 of AddV2 was passed int32 incompatible with expected float}}
  %0 = "tf.AddV2"(%x, %i) : (tensor<f32>, tensor<i32>) -> tensor<f32>
  return
}

// -----

func.func @missing_attribute(%x: tensor<*xf32>) {
  // expected-error@+1 {{NodeDef missing attr 'strides'}}
  %0 = "tf.Conv2D"(%x, %x) <{padding = "SAME"}> : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @constant_of_another_shape() {
  // expected-error@+1 {{the value of a Const does not have the type of its result}}
  %0 = "tf.Const"() <{value = dense<1> : tensor<2xi32>}> : () -> tensor<3xi32>
  return
}

// -----

func.func @fetch_outside_a_graph() {
  "test.region"() ({
    // expected-error@+1 {{tf.fetch belongs at the end of a tf.graph}}
    "tf.fetch"() : () -> ()
  }) : () -> ()
  return
}
