// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_80 multiprocessors=1},gpu-kernels' --emit ptx | filecheck %s --check-prefixes=CHECK,SM80
// RUN: graphkiln opt %s --split-input-file -p 'target-gpu{arch=sm_75 multiprocessors=1},gpu-kernels' --emit ptx | filecheck %s --check-prefixes=CHECK,SM75

// CHECK-LABEL: .entry k0_gemm_ui8xi8_64x64_mma(
// SM80-NOT: ld.global
// SM80: cp.async.cg.shared.global {{.*}}, 16
// SM75: ld.global.nc.v4.b32
// CHECK-NOT: prmt
// CHECK: ldmatrix.sync.aligned.m8n8.x4.shared.b16
// SM80-COUNT-16: mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32
// SM75-COUNT-64: mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32
// CHECK: st.global.v4.b32
func.func @bytes_go_to_tensor_cores(%x: tensor<64x384xui8>, %w: tensor<64x384xi8>) -> tensor<64x64xi32> {
  %0 = "prim.transpose"(%w) {perm = [1, 0]} : (tensor<64x384xi8>) -> tensor<384x64xi8>
  %1 = "prim.dot"(%x, %0) {accumulate = i32} : (tensor<64x384xui8>, tensor<384x64xi8>) -> tensor<64x64xi32>
  return %1 : tensor<64x64xi32>
}

// -----

// CHECK-LABEL: .entry k0_gemm_i8_64x64_mma(
// CHECK: ld.global{{(.nc)?}}.b8
// CHECK-NOT: .trans
// SM80: mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32
// SM75: mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32
func.func @bytes_across_the_sum_are_fetched_by_the_element(%x: tensor<64x384xi8>, %w: tensor<384x64xi8>) -> tensor<64x64xi32> {
  %0 = "prim.dot"(%x, %w) {accumulate = i32} : (tensor<64x384xi8>, tensor<384x64xi8>) -> tensor<64x64xi32>
  return %0 : tensor<64x64xi32>
}

// -----

// CHECK-LABEL: .entry k0_gemm_i16_64x64_fma(
// CHECK-COUNT-1024: mad.lo.s32
func.func @i16_has_integer_multiply_adds(%x: tensor<64x256xi16>, %w: tensor<256x64xi16>) -> tensor<64x64xi32> {
  %0 = "prim.dot"(%x, %w) {accumulate = i32} : (tensor<64x256xi16>, tensor<256x64xi16>) -> tensor<64x64xi32>
  return %0 : tensor<64x64xi32>
}
