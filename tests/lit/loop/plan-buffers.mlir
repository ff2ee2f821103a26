// RUN: graphkiln opt %s --split-input-file -p fuse,plan-buffers | filecheck %s

// CHECK-LABEL: func.func @a_chain_alternates_and_ends_in_the_result
// CHECK-SAME: loop.arena = 128
// CHECK: loop.buffers = {{.*}}"arena", 0]
// CHECK: loop.buffers = {{.*}}"arena", 64]
// CHECK: loop.buffers = {{.*}}"arena", 0]
// CHECK: loop.buffers = {{.*}}"result", 0]
func.func @a_chain_alternates_and_ends_in_the_result(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "prim.scan"(%arg0) {axis = 0 : i64, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.scan"(%0) {axis = 0 : i64, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.scan"(%1) {axis = 0 : i64, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "prim.scan"(%2) {axis = 0 : i64, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  return %3 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @unknown_sizes_go_in_slots
// CHECK-SAME: loop.arena = 0
// CHECK: loop.buffers = {{.*}}"slot", 0]
// CHECK: loop.buffers = {{.*}}"slot", 1]
// CHECK: loop.buffers = {{.*}}"slot", 0]
// CHECK: loop.buffers = {{.*}}"result", 0]
func.func @unknown_sizes_go_in_slots(%arg0: tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?xf32, #gk.dims<[s0]>> {
  %0 = "prim.scan"(%arg0) {axis = 0 : i64, combine = "add"} : (tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?xf32, #gk.dims<[s0]>>
  %1 = "prim.scan"(%0) {axis = 0 : i64, combine = "add"} : (tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?xf32, #gk.dims<[s0]>>
  %2 = "prim.scan"(%1) {axis = 0 : i64, combine = "add"} : (tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?xf32, #gk.dims<[s0]>>
  %3 = "prim.scan"(%2) {axis = 0 : i64, combine = "add"} : (tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?xf32, #gk.dims<[s0]>>
  return %3 : tensor<?xf32, #gk.dims<[s0]>>
}

// -----

// CHECK-LABEL: func.func @what_a_loop_reads_is_not_reused_inside_it
// CHECK: loop.buffers = {{.*}}"arena", 0]
// CHECK: loop.buffers = {{.*}}"arena", 128]
// CHECK: loop.buffers = {{.*}}"arena", 192]
// CHECK: loop.buffers = {{.*}}"arena", 64]
func.func @what_a_loop_reads_is_not_reused_inside_it(%arg0: tensor<i1>, %arg1: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "prim.scan"(%arg1) {axis = 0 : i64, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.while"(%arg1) ({
  ^bb0(%arg2: tensor<4xf32>):
    "prim.yield"(%arg0) : (tensor<i1>) -> ()
  }, {
  ^bb0(%arg3: tensor<4xf32>):
    %2 = "prim.add"(%arg3, %0) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    %3 = "prim.scan"(%2) {axis = 0 : i64, combine = "add"} : (tensor<4xf32>) -> tensor<4xf32>
    "prim.yield"(%3) : (tensor<4xf32>) -> ()
  }) {binds = []} : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @values_that_trade_places_are_set_aside
// CHECK: ^bb0(%arg5
// CHECK-NEXT: [[B:%[a-z0-9]+]] = "loop.copy"(%arg6) {loop.buffers = {{.*}}"arena", 128]
// CHECK-NEXT: [[A:%[a-z0-9]+]] = "loop.copy"(%arg5) {loop.buffers = {{.*}}"arena", 192]
// CHECK-NEXT: "prim.yield"([[B]], [[A]])
func.func @values_that_trade_places_are_set_aside(%arg0: tensor<i1>, %arg1: tensor<4xf32>, %arg2: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0:2 = "prim.while"(%arg1, %arg2) ({
  ^bb0(%arg3: tensor<4xf32>, %arg4: tensor<4xf32>):
    "prim.yield"(%arg0) : (tensor<i1>) -> ()
  }, {
  ^bb0(%arg5: tensor<4xf32>, %arg6: tensor<4xf32>):
    "prim.yield"(%arg6, %arg5) : (tensor<4xf32>, tensor<4xf32>) -> ()
  }) {binds = []} : (tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return %0#0, %0#1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @values_that_keep_their_places_are_not
// CHECK: ^bb0(%arg5
// CHECK-NEXT: "prim.yield"(%arg5, %arg6)
func.func @values_that_keep_their_places_are_not(%arg0: tensor<i1>, %arg1: tensor<4xf32>, %arg2: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0:2 = "prim.while"(%arg1, %arg2) ({
  ^bb0(%arg3: tensor<4xf32>, %arg4: tensor<4xf32>):
    "prim.yield"(%arg0) : (tensor<i1>) -> ()
  }, {
  ^bb0(%arg5: tensor<4xf32>, %arg6: tensor<4xf32>):
    "prim.yield"(%arg5, %arg6) : (tensor<4xf32>, tensor<4xf32>) -> ()
  }) {binds = []} : (tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return %0#0, %0#1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @only_the_last_reader_of_a_list_changes_it_in_place
// CHECK: "prim.list_set"
// CHECK-NOT: loop.consumes
// CHECK: "prim.list_set"
// CHECK-SAME: loop.consumes = [0]
func.func @only_the_last_reader_of_a_list_changes_it_in_place(%arg0: tensor<i1>, %arg1: tensor<4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %0 = "prim.list_new"() {element = tensor<4xf32>, length = 2 : i64} : () -> !gk.list<2, tensor<4xf32>, vacant>
  %1 = "prim.list_set"(%0, %arg1) {index = 0 : i64} : (!gk.list<2, tensor<4xf32>, vacant>, tensor<4xf32>) -> !gk.list<2, tensor<4xf32>>
  %2 = "prim.list_set"(%0, %arg1) {index = 1 : i64} : (!gk.list<2, tensor<4xf32>, vacant>, tensor<4xf32>) -> !gk.list<2, tensor<4xf32>>
  %3 = "prim.list_stack"(%1) {dtype = f32, shape = [4]} : (!gk.list<2, tensor<4xf32>>) -> tensor<2x4xf32>
  %4 = "prim.list_stack"(%2) {dtype = f32, shape = [4]} : (!gk.list<2, tensor<4xf32>>) -> tensor<2x4xf32>
  return %3, %4 : tensor<2x4xf32>, tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_scatter_works_in_place_unless_its_operand_is_read_again
// CHECK: loop.buffers = {{.*}}"result", 0]
// CHECK: loop.buffers = {{.*}}"result", 0]
// CHECK: loop.buffers = {{.*}}"result", 1]
func.func @a_scatter_works_in_place_unless_its_operand_is_read_again(%x: tensor<4xf32>, %i: tensor<1xi32>, %u: tensor<1xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = "prim.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.scatter"(%0, %i, %u) {combine = "add"} : (tensor<4xf32>, tensor<1xi32>, tensor<1xf32>) -> tensor<4xf32>
  %2 = "prim.scatter"(%1, %i, %u) {combine = "add"} : (tensor<4xf32>, tensor<1xi32>, tensor<1xf32>) -> tensor<4xf32>
  return %1, %2 : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @each_branch_may_use_up_a_list
// CHECK: "prim.yield"(%0) {loop.consumes = [0]}
// CHECK: "prim.list_set"(%0, {{.*}}loop.consumes = [0]
func.func @each_branch_may_use_up_a_list(%x: tensor<2x4xf32>, %row: tensor<4xf32>, %which: tensor<i32>) -> tensor<2x4xf32> {
  %0 = "prim.list_split"(%x) : (tensor<2x4xf32>) -> !gk.list<2, tensor<4xf32>>
  %1 = "prim.case"(%which) ({
    "prim.yield"(%0) : (!gk.list<2, tensor<4xf32>>) -> ()
  }, {
    %2 = "prim.list_set"(%0, %row) {index = 1 : i64} : (!gk.list<2, tensor<4xf32>>, tensor<4xf32>) -> !gk.list<2, tensor<4xf32>>
    "prim.yield"(%2) : (!gk.list<2, tensor<4xf32>>) -> ()
  }) {binds = []} : (tensor<i32>) -> !gk.list<2, tensor<4xf32>>
  %3 = "prim.list_stack"(%1) {dtype = f32, shape = [4]} : (!gk.list<2, tensor<4xf32>>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func.func @an_earlier_plan_is_not_believed
// CHECK: "prim.list_set"
// CHECK-NOT: loop.consumes
// CHECK: "prim.list_set"
// CHECK-SAME: loop.consumes = [0]
func.func @an_earlier_plan_is_not_believed(%arg0: tensor<i1>, %arg1: tensor<4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %0 = "prim.list_new"() {element = tensor<4xf32>, length = 2 : i64} : () -> !gk.list<2, tensor<4xf32>, vacant>
  %1 = "prim.list_set"(%0, %arg1) {index = 0 : i64, loop.consumes = [0]} : (!gk.list<2, tensor<4xf32>, vacant>, tensor<4xf32>) -> !gk.list<2, tensor<4xf32>>
  %2 = "prim.list_set"(%0, %arg1) {index = 1 : i64} : (!gk.list<2, tensor<4xf32>, vacant>, tensor<4xf32>) -> !gk.list<2, tensor<4xf32>>
  %3 = "prim.list_stack"(%1) {dtype = f32, shape = [4]} : (!gk.list<2, tensor<4xf32>>) -> tensor<2x4xf32>
  %4 = "prim.list_stack"(%2) {dtype = f32, shape = [4]} : (!gk.list<2, tensor<4xf32>>) -> tensor<2x4xf32>
  return %3, %4 : tensor<2x4xf32>, tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func.func @an_argument_is_never_written
// CHECK: "prim.scatter"
// CHECK: loop.buffers = {{.*}}"arena", 0]
// CHECK: loop.buffers = {{.*}}"result", 0]
func.func @an_argument_is_never_written(%arg0: tensor<8x4xf32>, %arg1: tensor<2xi32>, %arg2: tensor<2x4xf32>) -> tensor<8x4xf32> {
  %0 = "prim.scatter"(%arg0, %arg1, %arg2) {combine = "add"} : (tensor<8x4xf32>, tensor<2xi32>, tensor<2x4xf32>) -> tensor<8x4xf32>
  %1 = "prim.scan"(%0) {axis = 0, combine = "add"} : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return %1 : tensor<8x4xf32>
}
