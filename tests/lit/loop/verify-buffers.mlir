// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

func.func @a_sound_plan(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 64]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @nonsense(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{a place in loop.buffers is one of arena, slot, lent, result}}
  %1 = "prim.abs"(%x) {loop.buffers = [["nonsense", -5]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @too_many_places(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{must list one place for each of 1 values}}
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 64], ["arena", 64]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @past_the_arena(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{this buffer ends at byte 256, but loop.arena is 192}}
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 192]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @misaligned(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{an offset in the arena must be a multiple of 64}}
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 68]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @a_slot_of_another_kind(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{loop.slots has no 'tensor' slot at 0}}
  %1 = "prim.abs"(%x) {loop.buffers = [["slot", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @a_result_that_is_not_there(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{the function has no result 1}}
  %1 = "prim.abs"(%x) {loop.buffers = [["result", 1]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @two_live_values_in_one_place(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{lets another value overwrite operand 0 of prim.add before this use}}
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

func.func @a_negative_arena(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = -1, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 64]]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{loop.arena must be a number of bytes}}
  return %2 : tensor<4xf32>
}

// -----

func.func @only_lists_are_consumed(%x: tensor<4xf32>) -> tensor<4xf32> attributes {loop.arena = 192, loop.slots = ["list"]} {
  %0 = "prim.exp"(%x) {loop.buffers = [["arena", 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error@+1 {{loop.consumes must list positions of operands that are lists}}
  %1 = "prim.abs"(%x) {loop.buffers = [["arena", 64]], loop.consumes = [0]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "prim.add"(%0, %1) {loop.buffers = [["arena", 128]]} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
