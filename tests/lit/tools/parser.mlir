// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

func.func @an_undefined_value() {
  // expected-error@+1 {{use of the undefined value %x}}
  %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @a_name_that_is_defined_twice(%x: tensor<f32>) {
  // expected-error@+1 {{redefinition of %x}}
  %x = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @a_use_before_the_definition(%x: tensor<f32>) {
  // expected-error@+1 {{operand 0 of tf.Abs is not defined before this use}}
  %a = "tf.Abs"(%b) : (tensor<f32>) -> tensor<f32>
  %b = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @a_value_of_a_branch_used_outside(%i: tensor<i32>, %x: tensor<f32>) {
  "prim.case"(%i) ({
    %inner = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"() : () -> ()
  }) : (tensor<i32>) -> ()
  // expected-error@+1 {{use of the undefined value %inner}}
  %y = "prim.neg"(%inner) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @a_result_number_out_of_range(%x: tensor<2xf32>) {
  %parts:2 = "tf.Unpack"(%x) : (tensor<2xf32>) -> (tensor<f32>, tensor<f32>)
  // expected-error@+1 {{use of the undefined value %parts#2}}
  %y = "tf.Neg"(%parts#2) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @an_operand_of_another_type(%x: tensor<2xf32>) {
  // expected-error@+1 {{%x has type tensor<2xf32>, but is used as tensor<3xf32>}}
  %y = "tf.Neg"(%x) : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @more_operands_than_types(%x: tensor<f32>) {
  // expected-error@+1 {{2 operands but 1 operand types}}
  %y = "tf.Mul"(%x, %x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @more_names_than_results(%x: tensor<f32>) {
  // expected-error@+1 {{the names do not match the 1 result types}}
  %a, %b = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @another_type_is_returned(%x: tensor<f32>) -> tensor<i32> {
  // expected-error@+1 {{the returned types differ from those that @another_type_is_returned declares}}
  return %x : tensor<f32>
}

// -----

// expected-error@+1 {{the function @no_return must end with return}}
func.func @no_return() {
  "tf.NoOp"() : () -> ()
}

// -----

func.func @twice() {
  return
}
// expected-error@+1 {{redefinition of the function @twice}}
func.func @twice() {
  return
}

// -----

func.func @elements_of_another_shape() {
  // expected-error@+1 {{the elements do not have the shape [3]}}
  %c = "tf.Const"() <{value = dense<[1, 2]> : tensor<3xi32>}> : () -> tensor<3xi32>
  return
}

// -----

func.func @a_fraction_in_an_integer_tensor() {
  // expected-error@+1 {{1.5 is not a value of type i8}}
  %c = "tf.Const"() <{value = dense<1.5> : tensor<i8>}> : () -> tensor<i8>
  return
}

// -----

func.func @a_number_that_does_not_fit() {
  // expected-error@+1 {{300 is not a value of type i8}}
  %c = "tf.Const"() <{value = dense<300> : tensor<i8>}> : () -> tensor<i8>
  return
}

// -----

func.func @a_complex_number_in_a_real_tensor() {
  // expected-error@+1 {{(1.0, 2.0) is not a value of type f32}}
  %c = "tf.Const"() <{value = dense<(1.0, 2.0)> : tensor<f32>}> : () -> tensor<f32>
  return
}

// -----

func.func @an_attribute_that_is_given_twice(%x: tensor<2x2xf32>) {
  // expected-error@+1 {{an attribute is given twice}}
  %y = "tf.MatMul"(%x, %x) <{transpose_a = true, transpose_a = false}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}
