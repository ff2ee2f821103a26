// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// CHECK-LABEL: define {{.*}}@gk_entry(
// CHECK: call void @map0({{.*}}, i64 128)
// CHECK: call void @map0({{.*}}, i64 256)
// CHECK: call void @map1({{.*}}, ptr %v{{[0-9]+}})
func.func @many_widths_of_whole_vectors_share_code(
    %x128: tensor<9x128xf32>, %x160: tensor<9x160xf32>, %x192: tensor<9x192xf32>, %x224: tensor<9x224xf32>, %x256: tensor<9x256xf32>, %x230: tensor<9x230xf32>)
    -> (tensor<9x128xf32>, tensor<9x160xf32>, tensor<9x192xf32>, tensor<9x224xf32>, tensor<9x256xf32>, tensor<9x230xf32>) {
  %y128 = "prim.neg"(%x128) : (tensor<9x128xf32>) -> tensor<9x128xf32>
  %y160 = "prim.neg"(%x160) : (tensor<9x160xf32>) -> tensor<9x160xf32>
  %y192 = "prim.neg"(%x192) : (tensor<9x192xf32>) -> tensor<9x192xf32>
  %y224 = "prim.neg"(%x224) : (tensor<9x224xf32>) -> tensor<9x224xf32>
  %y256 = "prim.neg"(%x256) : (tensor<9x256xf32>) -> tensor<9x256xf32>
  %y230 = "prim.neg"(%x230) : (tensor<9x230xf32>) -> tensor<9x230xf32>
  return %y128, %y160, %y192, %y224, %y256, %y230
      : tensor<9x128xf32>, tensor<9x160xf32>, tensor<9x192xf32>, tensor<9x224xf32>, tensor<9x256xf32>, tensor<9x230xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@gk_entry(
// CHECK: call void @map3({{.*}}, ptr %v{{[0-9]+}})
func.func @four_widths_keep_their_own(
    %x128: tensor<9x128xf32>, %x160: tensor<9x160xf32>, %x192: tensor<9x192xf32>, %x224: tensor<9x224xf32>)
    -> (tensor<9x128xf32>, tensor<9x160xf32>, tensor<9x192xf32>, tensor<9x224xf32>) {
  %y128 = "prim.neg"(%x128) : (tensor<9x128xf32>) -> tensor<9x128xf32>
  %y160 = "prim.neg"(%x160) : (tensor<9x160xf32>) -> tensor<9x160xf32>
  %y192 = "prim.neg"(%x192) : (tensor<9x192xf32>) -> tensor<9x192xf32>
  %y224 = "prim.neg"(%x224) : (tensor<9x224xf32>) -> tensor<9x224xf32>
  return %y128, %y160, %y192, %y224
      : tensor<9x128xf32>, tensor<9x160xf32>, tensor<9x192xf32>, tensor<9x224xf32>
}
