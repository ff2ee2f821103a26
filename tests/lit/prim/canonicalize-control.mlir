// RUN: graphkiln opt %s -p canonicalize --verify-each | filecheck %s

// CHECK-LABEL: func.func @an_unchanged_value_is_not_carried
// CHECK-NEXT: %0 = "prim.while"(%arg0)
// CHECK: "prim.lt"(%{{.*}}, %arg1)
// CHECK: return %0, %arg1
func.func @an_unchanged_value_is_not_carried(%x: tensor<f32>, %limit: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0:2 = "prim.while"(%x, %limit) ({
  ^bb0(%a: tensor<f32>, %n: tensor<f32>):
    %c = "prim.lt"(%a, %n) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "prim.yield"(%c) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>, %m: tensor<f32>):
    %d = "prim.add"(%b, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "prim.yield"(%d, %m) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return %0#0, %0#1 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @an_index_out_of_range_picks_the_last_branch
// CHECK-NEXT: %0 = "prim.neg"(%arg0)
// CHECK-NEXT: return %0
func.func @an_index_out_of_range_picks_the_last_branch(%x: tensor<f32>) -> tensor<f32> {
  %i = "prim.constant"() {value = dense<-2> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.case"(%i) ({
    "prim.yield"(%x) : (tensor<f32>) -> ()
  }, {
    %1 = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
    "prim.yield"(%1) : (tensor<f32>) -> ()
  }) : (tensor<i32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func.func @only_a_passing_check_goes
// CHECK-NOT: "passes"
// CHECK: "fails"
func.func @only_a_passing_check_goes() {
  %yes = "prim.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %no = "prim.constant"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  "prim.check"(%yes) {error = "InvalidArgumentError", message = ["passes"]} : (tensor<i1>) -> ()
  "prim.check"(%no) {error = "InvalidArgumentError", message = ["fails"]} : (tensor<i1>) -> ()
  return
}
