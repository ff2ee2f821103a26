// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80},gpu-kernels' --emit ptx | filecheck %s

// CHECK-LABEL: .entry k0_scan(
// CHECK-COUNT-5: shfl.sync.up.b32
// CHECK-NOT: shfl
// CHECK: st.shared.b32
// CHECK: bar.sync
// CHECK: st.global.b32
// CHECK: launch k0_scan<<<4, 256, 128>>>
func.func @a_block_scans_a_line_by_shuffles(%x: tensor<4x256xf32>) -> tensor<4x256xf32> {
  %0 = "prim.scan"(%x) {axis = 1, combine = "add"} : (tensor<4x256xf32>) -> tensor<4x256xf32>
  return %0 : tensor<4x256xf32>
}

// -----

// CHECK-LABEL: .entry k0_scan(
// CHECK-NOT: {{shfl|bar.sync}}
// CHECK: launch k0_scan<<<1, 64, 0>>>
func.func @a_thread_scans_a_column_alone(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %0 = "prim.scan"(%x) {axis = 0, combine = "add"} : (tensor<3x64xf32>) -> tensor<3x64xf32>
  return %0 : tensor<3x64xf32>
}

// -----

// Other threads write the positions, so only the keys may go through the read-only cache.
// CHECK-LABEL: .entry k0_sort(
// CHECK: bar.sync
// CHECK-NOT: ld.global.nc.b64
// CHECK: ld.global.b64
// CHECK: ld.global.nc.b32
// CHECK: st.global.b64
// CHECK-NOT: ld.global.nc.b64
// CHECK: launch k0_sort<<<2, 32, 0>>>
func.func @a_thread_for_each_pair_of_a_bitonic_network(%x: tensor<2x64xf32>) -> tensor<2x64xi64> {
  %0 = "prim.argsort"(%x) {descending = false} : (tensor<2x64xf32>) -> tensor<2x64xi64>
  return %0 : tensor<2x64xi64>
}

// -----

// CHECK-LABEL: .entry k0_copy(
// CHECK: st.global.v4.b32
// CHECK-NOT: {{\b(atom|red)\.|k0_._sort}}
// CHECK: launch k0_copy<<<1, 32, 0>>>
// CHECK-NEXT: launch k0_1_scatter<<<1, 32, 0>>>
func.func @a_few_updates_go_in_order_with_no_atomics(%x: tensor<8x16xf32>, %rows: tensor<4xi32>, %updates: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %0 = "prim.scatter"(%x, %rows, %updates) {combine = "add"} : (tensor<8x16xf32>, tensor<4xi32>, tensor<4x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}

// -----

// CHECK-LABEL: .entry k0_copy(
// CHECK-NOT: {{\b(atom|red)\.}}
// CHECK: reserve [[ORDER:slot[0-9]+]]: 512 bytes
// CHECK-NEXT: launch k0_copy
// CHECK-NEXT: launch k0_1_sort<<<1, 32, 0>>>(result0, [[ORDER]],
// CHECK-NEXT: launch k0_2_scatter<<<4, 256, 0>>>(result0, [[ORDER]],
func.func @many_are_sorted_by_row_first(%x: tensor<8x16xf32>, %rows: tensor<64xi32>, %updates: tensor<64x16xf32>) -> tensor<8x16xf32> {
  %0 = "prim.scatter"(%x, %rows, %updates) {combine = "add"} : (tensor<8x16xf32>, tensor<64xi32>, tensor<64x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}
