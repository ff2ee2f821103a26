// RUN: graphkiln opt %s -p pack-weights --verify-each --split-input-file --verify-diagnostics | filecheck %s

// Signed bytes are made unsigned, and 128 times each column's sum is taken off again.
// CHECK-LABEL: func.func @vnni
// CHECK: "prim.xor"
// CHECK: "loop.matmul"{{.*}}packing = "i8x4"{{.*}}(tensor<6x8xui8>, tensor<1x2x16xui32>) -> tensor<6x16xi32>
// CHECK: "prim.sub"
module attributes {loop.target = {arch = "avx512", has_int8_dot = true}} {
  func.func @vnni(%x: tensor<6x8xi8>, %w: tensor<8x16xi8>) -> tensor<6x16xi32> {
    %0 = "prim.dot"(%x, %w) {accumulate = i32} : (tensor<6x8xi8>, tensor<8x16xi8>) -> tensor<6x16xi32>
    return %0 : tensor<6x16xi32>
  }
}

// -----

// CHECK-LABEL: func.func @weights_of_any_size_take_16_bit_multipliers
// CHECK: "loop.matmul"{{.*}}packing = "i8x2"{{.*}}(tensor<6x8xi16>, tensor<1x4x16xui16>)
module attributes {loop.target = {arch = "avx2"}} {
  func.func @weights_of_any_size_take_16_bit_multipliers(%x: tensor<6x8xui8>, %w: tensor<8x16xi8>) -> tensor<6x16xi32> {
    %0 = "prim.dot"(%x, %w) {accumulate = i32} : (tensor<6x8xui8>, tensor<8x16xi8>) -> tensor<6x16xi32>
    return %0 : tensor<6x16xi32>
  }
}

// -----

// One more tap makes a row of the window three whole elements.
// CHECK-LABEL: func.func @first_layer
// CHECK: "loop.conv"{{.*}}window = [3, 4]{{.*}}(tensor<1x8x9x3xui8>, tensor<1x1x9x16xui32>)
module attributes {loop.target = {arch = "avx512", has_int8_dot = true}} {
  func.func @first_layer(%x: tensor<1x8x8x3xui8>, %w: tensor<3x3x3x16xi8>) -> tensor<1x6x6x16xi32> {
    %0 = "prim.conv"(%x, %w) {accumulate = i32, dilations = [1, 1], groups = 1, low = [0, 0], size = [6, 6], strides = [1, 1]} : (tensor<1x8x8x3xui8>, tensor<3x3x3x16xi8>) -> tensor<1x6x6x16xi32>
    return %0 : tensor<1x6x6x16xi32>
  }
}

// -----

module attributes {loop.target = {arch = "avx2"}} {
  func.func @no_vnni(%x: tensor<6x8xui8>, %panels: tensor<1x2x16xui32>) -> tensor<6x16xi32> {
    // expected-error@+1 {{avx2 cannot multiply ui8 with the packing 'i8x4'}}
    %0 = "loop.matmul"(%x, %panels) {accumulate = i32, columns = 16, packing = "i8x4"} : (tensor<6x8xui8>, tensor<1x2x16xui32>) -> tensor<6x16xi32>
    return %0 : tensor<6x16xi32>
  }
}
