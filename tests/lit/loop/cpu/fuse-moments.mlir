// RUN: graphkiln opt %s -p 'target-cpu{arch=avx2},fuse' | filecheck %s

// CHECK-LABEL: func.func @the_centred_tensor_is_not_stored
// CHECK: "prim.sub"
// CHECK-NEXT: "prim.mul"
// CHECK-NEXT: "prim.reduce"
// CHECK: "prim.sub"
// CHECK-NOT: "prim.yield"
// CHECK: "prim.div"
func.func @the_centred_tensor_is_not_stored(%a: tensor<90x16xf32>) -> tensor<90x16xf32> {
  %x = "prim.exp"(%a) : (tensor<90x16xf32>) -> tensor<90x16xf32>
  %0 = "prim.reduce"(%x) {axes = [0], combine = "add"} : (tensor<90x16xf32>) -> tensor<16xf32>
  %1 = "prim.broadcast"(%0) {shape = [90, 16]} : (tensor<16xf32>) -> tensor<90x16xf32>
  %2 = "prim.sub"(%x, %1) : (tensor<90x16xf32>, tensor<90x16xf32>) -> tensor<90x16xf32>
  %3 = "prim.mul"(%2, %2) : (tensor<90x16xf32>, tensor<90x16xf32>) -> tensor<90x16xf32>
  %4 = "prim.reduce"(%3) {axes = [0], combine = "add"} : (tensor<90x16xf32>) -> tensor<16xf32>
  %5 = "prim.broadcast"(%4) {shape = [90, 16]} : (tensor<16xf32>) -> tensor<90x16xf32>
  %6 = "prim.div"(%2, %5) : (tensor<90x16xf32>, tensor<90x16xf32>) -> tensor<90x16xf32>
  return %6 : tensor<90x16xf32>
}
