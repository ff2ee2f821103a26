// RUN: graphkiln opt %s -p 'tf-to-prim,target-cpu{arch=avx2},cpu-kernels' -o %t
// RUN: graphkiln opt %t --emit llvm | filecheck %s --check-prefix=CHOSEN
// RUN: sed 's/tile = \[6, 2\]/tile = [4, 2]/' %t | graphkiln opt --emit llvm | filecheck %s --check-prefix=SHORTER
// RUN: sed 's/ unroll = 4/ unroll = 1/' %t | graphkiln opt --emit llvm | filecheck %s --check-prefix=ROLLED
// RUN: sed 's/tile = \[6, 2\]/tile = [7, 2]/' %t | not graphkiln opt --emit llvm 2>&1 | filecheck %s --check-prefix=SPILLS

// A tile has rows x vectors sums. Each takes a multiply-add for every unrolled step, and one in the loop over the rest.

// CHOSEN: define {{.*}}@tile.float.6x2.
// CHOSEN-COUNT-12: store <8 x float> splat (float 0x0000000000000000)
// CHOSEN-NOT: splat (float
// CHOSEN-COUNT-60: call <8 x float> @llvm.fmuladd
// CHOSEN-NOT: @llvm.fmuladd

// SHORTER-NOT: @tile.float.6x2
// SHORTER: define {{.*}}@tile.float.4x2.
// SHORTER-COUNT-8: store <8 x float> splat (float 0x0000000000000000)
// SHORTER-NOT: splat (float
// SHORTER-COUNT-40: call <8 x float> @llvm.fmuladd
// SHORTER-NOT: @llvm.fmuladd

// ROLLED: define {{.*}}@tile.float.6x2.
// ROLLED-COUNT-24: call <8 x float> @llvm.fmuladd
// ROLLED-NOT: @llvm.fmuladd

// SPILLS: error: a 7x2 tile needs 17 registers, but avx2 has 16
func.func @main(%x: tensor<48x64xf32>, %w: tensor<64x32xf32>) -> tensor<48x32xf32> {
  %0 = "tf.MatMul"(%x, %w) : (tensor<48x64xf32>, tensor<64x32xf32>) -> tensor<48x32xf32>
  return %0 : tensor<48x32xf32>
}
