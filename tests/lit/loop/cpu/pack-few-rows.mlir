// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx512},pack-weights{cache-bytes=1024}' | filecheck %s

// Panels of three vectors leave registers for 8 rows, which then read large weights in one pass.
// CHECK-LABEL: func.func @eight_rows
// CHECK: "loop.matmul"{{.*}}tensor<4x16x48xf32>)
func.func @eight_rows(%x: tensor<8x16xf32>, %w: tensor<16x192xf32>) -> tensor<8x192xf32> {
  %0 = "prim.dot"(%x, %w) : (tensor<8x16xf32>, tensor<16x192xf32>) -> tensor<8x192xf32>
  return %0 : tensor<8x192xf32>
}

// -----

// CHECK-LABEL: func.func @an_unknown_batch
// CHECK: "loop.matmul"{{.*}}tensor<4x16x48xf32>)
func.func @an_unknown_batch(%x: tensor<?x16xf32, #gk.dims<[n, 16]>>, %w: tensor<16x192xf32>) -> tensor<?x192xf32, #gk.dims<[n, 192]>> {
  %0 = "prim.dot"(%x, %w) : (tensor<?x16xf32, #gk.dims<[n, 16]>>, tensor<16x192xf32>) -> tensor<?x192xf32, #gk.dims<[n, 192]>>
  return %0 : tensor<?x192xf32, #gk.dims<[n, 192]>>
}

// -----

// CHECK-LABEL: func.func @more_rows
// CHECK: "loop.matmul"{{.*}}tensor<3x16x64xf32>)
func.func @more_rows(%x: tensor<9x16xf32>, %w: tensor<16x192xf32>) -> tensor<9x192xf32> {
  %0 = "prim.dot"(%x, %w) : (tensor<9x16xf32>, tensor<16x192xf32>) -> tensor<9x192xf32>
  return %0 : tensor<9x192xf32>
}
