// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

func.func @elementwise_ops_do_not_broadcast(%x: tensor<2x3xf32>, %y: tensor<3xf32>) {
  // expected-error@+1 {{the operands' shapes must be equal, got [2, 3] and [3]}}
  %z = "prim.add"(%x, %y) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @elementwise_ops_do_not_promote(%x: tensor<f32>, %y: tensor<f64>) {
  // expected-error@+1 {{the operands' element types must be equal, got f32 and f64}}
  %z = "prim.mul"(%x, %y) : (tensor<f32>, tensor<f64>) -> tensor<f64>
  return
}

// -----

func.func @a_function_of_floats_on_integers(%x: tensor<i32>) {
  // expected-error@+1 {{exp does not take elements of type i32}}
  %y = "prim.exp"(%x) : (tensor<i32>) -> tensor<i32>
  return
}

// -----

func.func @the_declared_result_is_not_the_inferred_one(%x: tensor<2xf32>) {
  // expected-error@+1 {{prim.lt must give (tensor<2xi1>)}}
  %y = "prim.lt"(%x, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @an_unknown_rank(%x: tensor<*xf32>) {
  // expected-error@+1 {{prim.neg needs operands of known rank}}
  %y = "prim.neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @a_repeated_axis(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{perm must name each of 2 axes once, got [0, 0]}}
  %y = "prim.transpose"(%x) {perm = [0, 0]} : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @a_reshape_to_another_size(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{cannot reshape [2,3] to [7]}}
  %y = "prim.reshape"(%x) {shape = [7]} : (tensor<2x3xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @a_slice_past_the_end(%x: tensor<5xf32>) {
  // expected-error@+1 {{the slice reaches 5 in an axis of 5}}
  %y = "prim.slice"(%x) {start = [1], step = [2], shape = [3]} : (tensor<5xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @matrices_that_do_not_chain(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{the inner extents must be equal, got 3 and 2}}
  %y = "prim.dot"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @a_reduction_over_a_missing_axis(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{axes must be ascending and below 2, got [2]}}
  %y = "prim.reduce"(%x) {axes = [2], combine = "add"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @a_gather_by_floats(%x: tensor<3xf32>) {
  // expected-error@+1 {{indices must be integers, got f32}}
  %y = "prim.gather"(%x, %x) {axis = 0, batch_dims = 0} : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @a_symbol_that_nothing_binds() {
  // expected-error@+1 {{prim.iota uses the unbound symbol n}}
  %y = "prim.iota"() {shape = [#gk.dim<n>], axis = 0, dtype = i32} : () -> tensor<?xi32, #gk.dims<[n]>>
  return
}

// -----

func.func @a_symbol_that_is_bound_twice(%x: tensor<?xf32, #gk.dims<[n]>>, %i: tensor<i32>) {
  // expected-error@+1 {{'binds' of prim.read_dim must list symbols that have no value yet}}
  "prim.read_dim"(%i) {binds = [#gk.dim<n>]} : (tensor<i32>) -> ()
  return
}

// -----

func.func @a_loop_condition_that_is_no_boolean(%x: tensor<f32>) {
  // expected-error@+1 {{the condition must yield one tensor<i1>}}
  %r = "prim.while"(%x) ({
  ^bb0(%a: tensor<f32>):
    "prim.yield"(%a) : (tensor<f32>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    "prim.yield"(%b) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @branches_of_different_shapes(%i: tensor<i32>, %x: tensor<2xf32>, %y: tensor<3xf32>) {
  // expected-error@+1 {{the yielded values of prim.case do not match the types that they flow into}}
  %r = "prim.case"(%i) ({
    "prim.yield"(%x) : (tensor<2xf32>) -> ()
  }, {
    "prim.yield"(%y) : (tensor<3xf32>) -> ()
  }) : (tensor<i32>) -> tensor<3xf32>
  return
}

// -----

func.func @a_shape_holds_dimensions(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{'shape' of prim.reshape must be a list of dimensions}}
  %0 = "prim.reshape"(%x) <{shape = ["a"]}> : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @an_offset_is_whole(%x: tensor<4xf32>) -> tensor<2xf32> {
  // expected-error@+1 {{'start' of prim.slice must be a list of dimensions}}
  %0 = "prim.slice"(%x) <{start = [1.5], step = [1], shape = [2]}> : (tensor<4xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @an_axis_is_whole(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{'axis' of prim.concat must be an integer}}
  %0 = "prim.concat"(%x) <{axis = 0.0}> : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @a_slice_moves(%x: tensor<4xf32>) -> tensor<2xf32> {
  // expected-error@+1 {{a step cannot be 0}}
  %0 = "prim.slice"(%x) <{start = [1], step = [0], shape = [2]}> : (tensor<4xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @windows_move_forward(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  // expected-error@+1 {{strides and dilations must be positive}}
  %0 = "prim.windows"(%x) <{window = [2], strides = [-9], dilations = [1], counts = [2]}> : (tensor<4xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}
