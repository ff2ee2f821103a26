// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},cpu-kernels' --emit llvm | filecheck %s

// CHECK-LABEL: define {{.*}}@scan0.1(
// CHECK: fadd <8 x float>
// CHECK-NOT: {{shufflevector|fadd}}
// CHECK: ret void
func.func @a_scan_takes_a_vector_of_columns(%x: tensor<5x8xf32>) -> tensor<5x8xf32> {
  %0 = "prim.scan"(%x) {axis = 0, combine = "add"} : (tensor<5x8xf32>) -> tensor<5x8xf32>
  return %0 : tensor<5x8xf32>
}

// -----

// CHECK-LABEL: define {{.*}}@scan0.1(
// CHECK-NOT: x float>
// CHECK: fadd float
// CHECK-NOT: x float>
// CHECK: ret void
func.func @a_scan_along_a_row_adds_in_order(%x: tensor<5x64xf32>) -> tensor<5x64xf32> {
  %0 = "prim.scan"(%x) {axis = 1, combine = "add"} : (tensor<5x64xf32>) -> tensor<5x64xf32>
  return %0 : tensor<5x64xf32>
}

// -----

// Positions are merged as 32-bit numbers inside the result. The merge selects, and copies what is left of each run.
// CHECK-LABEL: define {{.*}}@argsort0.1(
// CHECK-NOT: {{alloca \[|alloc\(|memalign}}
// CHECK: store i32
// CHECK: call void @argsort0.merge(
// CHECK: define {{.*}}@argsort0.merge(
// CHECK: select i1
// CHECK: store i32
// CHECK-COUNT-2: call void @llvm.memcpy
func.func @a_sort_needs_no_memory_of_its_own(%x: tensor<2x64xf32>) -> tensor<2x64xi64> {
  %0 = "prim.argsort"(%x) {descending = false} : (tensor<2x64xf32>) -> tensor<2x64xi64>
  return %0 : tensor<2x64xi64>
}

// -----

// CHECK-LABEL: define {{.*}}@top0.1(
// CHECK: alloca float, i64 16
// CHECK: fcmp ogt <4 x float>
// CHECK-COUNT-3: call i64 @llvm.cttz.i64
func.func @top_k_goes_down_three_levels_of_maxima_on_the_stack(%x: tensor<2x64xf32>) -> tensor<2x3xi64> {
  %0 = "loop.top"(%x) {count = 3, descending = true} : (tensor<2x64xf32>) -> tensor<2x3xi64>
  return %0 : tensor<2x3xi64>
}

// -----

// No threads are started, the copy is skipped in place, and a row that is out of range is left out.
// CHECK-LABEL: define {{.*}}@scatter0(
// CHECK: [[APART:%v[0-9]+]] = icmp ne ptr
// CHECK-NEXT: br i1 [[APART]]
// CHECK: call void @llvm.memcpy{{.*}}i64 512,
// CHECK: [[INSIDE:%v[0-9]+]] = icmp ult i64 {{.*}}, 8
// CHECK-NEXT: br i1 [[INSIDE]]
// CHECK: fadd <8 x float>
// CHECK-NOT: {{atomic|call void %}}
// CHECK: ret void
func.func @a_scatter_adds_whole_vectors_in_order(%x: tensor<8x16xf32>, %rows: tensor<4xi32>, %updates: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %0 = "prim.scatter"(%x, %rows, %updates) {combine = "add"} : (tensor<8x16xf32>, tensor<4xi32>, tensor<4x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}
