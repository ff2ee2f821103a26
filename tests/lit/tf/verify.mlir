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

// -----

func.func @an_attribute_of_the_wrong_type(%x: tensor<2x2xf32>) {
  // expected-error@+1 {{the attr 'transpose_a' must have the type 'bool'}}
  %y = "tf.MatMul"(%x, %x) <{transpose_a = "yes"}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @a_value_outside_an_enum(%x: tensor<*xf32>) {
  // expected-error@+1 {{Value for attr 'padding' of "FULL" is not in the list of allowed values: "SAME", "VALID", "EXPLICIT"}}
  %y = "tf.Conv2D"(%x, %x) <{padding = "FULL", strides = [1, 1, 1, 1]}> : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @an_element_type_that_the_op_does_not_take(%x: tensor<i32>) {
  // expected-error@+1 {{Value for attr 'T' of int32 is not in the list of allowed values}}
  %y = "tf.Sigmoid"(%x) : (tensor<i32>) -> tensor<i32>
  return
}

// -----

func.func @a_result_of_the_wrong_type(%x: tensor<f32>) {
  // expected-error@+1 {{Output 0 of Less was passed float incompatible with expected bool}}
  %y = "tf.Less"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @a_control_edge_before_the_data(%x: tensor<f32>) {
  %r = "tf.graph"() ({
    %first = "tf.NoOp"() : () -> !tf_type.control
    // expected-error@+1 {{Control dependencies must come after regular dependencies}}
    %y = "tf.Neg"(%first, %x) : (!tf_type.control, tensor<f32>) -> tensor<f32>
    "tf.fetch"(%y) : (tensor<f32>) -> ()
  }) : () -> tensor<f32>
  return
}

// -----

func.func @a_graph_that_gives_what_it_does_not_fetch(%x: tensor<f32>) {
  // expected-error@+1 {{the results of tf.graph must have the types of the tensors that it fetches}}
  %r = "tf.graph"() ({
    "tf.fetch"(%x) : (tensor<f32>) -> ()
  }) : () -> tensor<i32>
  return
}

// -----

func.func @a_call_of_a_missing_function(%x: tensor<f32>) {
  // expected-error@+1 {{the module has no function named 'absent'}}
  %y = "tf.PartitionedCall"(%x) <{f = @absent}> : (tensor<f32>) -> tensor<f32>
  return
}
