// RUN: graphkiln opt %s --split-input-file -p expand-composites | filecheck %s
// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' | filecheck %s --check-prefix=CPU

// CHECK-LABEL: func.func @main
// CHECK-NOT: "prim.suppress"
// CHECK: "prim.while"
// CHECK-NOT: "prim.suppress"

// CPU-NOT: "prim.while"
// CPU: "prim.suppress"
// CPU: fan = 16 : i64, grain = {{[0-9]+}} : i64, kind = "tournament"
func.func @main(%boxes: tensor<2x900x4xf32>, %scores: tensor<2x3x900xf32>, %limit: tensor<f32>) -> tensor<2x3x10xi32> {
  %0 = "prim.suppress"(%boxes, %scores, %limit) {count = 10 : i64} : (tensor<2x900x4xf32>, tensor<2x3x900xf32>, tensor<f32>) -> tensor<2x3x10xi32>
  return %0 : tensor<2x3x10xi32>
}

// -----

// CHECK-LABEL: func.func @main
// CHECK-NOT: "prim.rfft"
// CHECK-COUNT-2: "prim.dot"
// CHECK-NOT: "prim.rfft"

// CPU: "prim.pad"
// CPU-NOT: "loop.kernel"
// CPU: "prim.rfft"
func.func @main(%x: tensor<9x100xf32>, %zero: tensor<f32>) -> tensor<9x2x65xf32> {
  %0 = "prim.pad"(%x, %zero) {low = [0, 0], shape = [9, 128], step = [1, 1]} : (tensor<9x100xf32>, tensor<f32>) -> tensor<9x128xf32>
  %1 = "prim.rfft"(%0) : (tensor<9x128xf32>) -> tensor<9x2x65xf32>
  return %1 : tensor<9x2x65xf32>
}
