// RUN: graphkiln opt %s --split-input-file -p count-iterations --verify-each | filecheck %s

// CHECK-LABEL: func.func @a_counter_and_its_test_become_dims
// CHECK: "prim.while"
// CHECK-NOT: "prim.lt"
// CHECK: "prim.dims"() {dtype = i1
// CHECK-NOT: "prim.add"
// CHECK: loop.iteration
// CHECK: "prim.dims"{{.*}} + 1>
func.func @a_counter_and_its_test_become_dims() -> tensor<i32> {
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %nine = "prim.constant"() {value = dense<9> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.while"(%one) ({
  ^bb0(%i: tensor<i32>):
    %more = "prim.lt"(%i, %nine) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>):
    %next = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%next) : (tensor<i32>) -> ()
  }) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @a_counter_that_may_wrap_stays
// CHECK-NOT: loop.iteration
// CHECK: return
func.func @a_counter_that_may_wrap_stays() -> tensor<i32> {
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %large = "prim.constant"() {value = dense<2147483646> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.while"(%large) ({
  ^bb0(%i: tensor<i32>):
    %more = "prim.lt"(%one, %i) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>):
    %next = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%next) : (tensor<i32>) -> ()
  }) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @a_loop_that_tests_data_stays_on_the_device
// CHECK-NOT: loop.iteration
// CHECK: return
func.func @a_loop_that_tests_data_stays_on_the_device(%limit: tensor<i32>) -> tensor<i32> {
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.while"(%one) ({
  ^bb0(%i: tensor<i32>):
    %more = "prim.lt"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "prim.yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%j: tensor<i32>):
    %next = "prim.add"(%j, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "prim.yield"(%next) : (tensor<i32>) -> ()
  }) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
