// RUN: graphkiln opt %s --split-input-file -p 'target-cpu{arch=avx2},pack-weights,fuse' | filecheck %s

// CHECK-LABEL: func.func @a_row_reduction_joins_its_reader
// CHECK-NEXT: [[K:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[E:%[a-z0-9]+]] = "prim.exp"(%arg1)
// CHECK-NEXT: [[SUM:%[a-z0-9]+]] = "prim.reduce"([[E]]) {axes = [1]
// CHECK: "prim.div"([[E]],
// CHECK-NOT: "loop.kernel"
// CHECK: return [[K]]
func.func @a_row_reduction_joins_its_reader(%arg0: tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>> {
  %0 = "prim.exp"(%arg0) : (tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>>
  %1 = "prim.reduce"(%0) {axes = [1], combine = "add"} : (tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?xf32, #gk.dims<[s0]>>
  %2 = "prim.reshape"(%1) {shape = [#gk.dim<s0>, 1]} : (tensor<?xf32, #gk.dims<[s0]>>) -> tensor<?x1xf32, #gk.dims<[s0, 1]>>
  %3 = "prim.broadcast"(%2) {shape = [#gk.dim<s0>, 8]} : (tensor<?x1xf32, #gk.dims<[s0, 1]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>>
  %4 = "prim.div"(%0, %3) : (tensor<?x8xf32, #gk.dims<[s0, 8]>>, tensor<?x8xf32, #gk.dims<[s0, 8]>>) -> tensor<?x8xf32, #gk.dims<[s0, 8]>>
  return %4 : tensor<?x8xf32, #gk.dims<[s0, 8]>>
}

// -----

// CHECK-LABEL: func.func @a_column_reduction_would_repeat_for_each_row
// CHECK-NEXT: [[SUMS:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[R:%[a-z0-9]+]] = "prim.reduce"
// CHECK-NEXT: "prim.yield"([[R]])
// CHECK: [[K:%[a-z0-9]+]] = "loop.kernel"([[SUMS]], %arg0)
// CHECK-NOT: "prim.reduce"
// CHECK: return [[K]]
func.func @a_column_reduction_would_repeat_for_each_row(%arg0: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<4x8xf32>) -> tensor<8xf32>
  %1 = "prim.broadcast"(%0) {shape = [4, 8]} : (tensor<8xf32>) -> tensor<4x8xf32>
  %2 = "prim.div"(%arg0, %1) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %2 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_matmul_reads_a_view_and_takes_an_epilogue
// CHECK-NEXT: [[W:%[a-z0-9]+]] = "prim.constant"
// CHECK-NEXT: [[K:%[a-z0-9]+]] = "loop.kernel"(%arg0, [[W]])
// CHECK-NEXT: ^bb0
// CHECK-NEXT: [[X:%[a-z0-9]+]] = "prim.slice"(%arg1)
// CHECK-NEXT: [[Y:%[a-z0-9]+]] = "loop.matmul"([[X]], %arg2)
// CHECK-NEXT: [[T:%[a-z0-9]+]] = "prim.tanh"([[Y]])
// CHECK-NEXT: "prim.yield"([[T]])
// CHECK: return [[K]]
func.func @a_matmul_reads_a_view_and_takes_an_epilogue(%arg0: tensor<4x8xf32>) -> tensor<4x4xf32> {
  %0 = "prim.slice"(%arg0) {shape = [4, 2], start = [0, 1], step = [1, 1]} : (tensor<4x8xf32>) -> tensor<4x2xf32>
  %1 = "prim.constant"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00], [4.000000e+00, 5.000000e+00, 6.000000e+00, 7.000000e+00]]> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %2 = "prim.dot"(%0, %1) : (tensor<4x2xf32>, tensor<2x4xf32>) -> tensor<4x4xf32>
  %3 = "prim.tanh"(%2) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %3 : tensor<4x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_matmul_packs_a_right_side_that_is_not_constant
// CHECK-NEXT: [[K:%[a-z0-9]+]] = "loop.kernel"(%arg1, %arg0)
// CHECK: "prim.pad"{{.*}}-> tensor<8x24xf32>
// CHECK: [[PANELS:%[a-z0-9]+]] = "prim.transpose"{{.*}}-> tensor<3x8x8xf32>
// CHECK-NEXT: "loop.matmul"(%arg3, [[PANELS]])
// CHECK-NOT: "loop.kernel"
// CHECK: return [[K]]
func.func @a_matmul_packs_a_right_side_that_is_not_constant(%arg0: tensor<4x8xf32>, %arg1: tensor<21x8xf32>) -> tensor<4x21xf32> {
  %0 = "prim.transpose"(%arg1) {perm = [1, 0]} : (tensor<21x8xf32>) -> tensor<8x21xf32>
  %1 = "prim.dot"(%arg0, %0) : (tensor<4x8xf32>, tensor<8x21xf32>) -> tensor<4x21xf32>
  return %1 : tensor<4x21xf32>
}

// -----

// CHECK-LABEL: func.func @columns_are_reduced_together_before_a_transposing_reader
// CHECK-NEXT: [[SUMS:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[R:%[a-z0-9]+]] = "prim.reduce"
// CHECK-NEXT: "prim.yield"([[R]])
// CHECK: "loop.kernel"([[SUMS]], %arg0)
// CHECK: [[D:%[a-z0-9]+]] = "prim.sub"
// CHECK-NEXT: "prim.transpose"([[D]])
func.func @columns_are_reduced_together_before_a_transposing_reader(%arg0: tensor<20x32xf32>) -> tensor<32x20xf32> {
  %0 = "prim.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<20x32xf32>) -> tensor<32xf32>
  %1 = "prim.broadcast"(%0) {shape = [20, 32]} : (tensor<32xf32>) -> tensor<20x32xf32>
  %2 = "prim.sub"(%arg0, %1) : (tensor<20x32xf32>, tensor<20x32xf32>) -> tensor<20x32xf32>
  %3 = "prim.transpose"(%2) {perm = [1, 0]} : (tensor<20x32xf32>) -> tensor<32x20xf32>
  return %3 : tensor<32x20xf32>
}

// -----

// CHECK-LABEL: func.func @columns_that_would_share_a_cache_set_are_copied
// CHECK-NEXT: [[COPY:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[T:%[a-z0-9]+]] = "prim.transpose"
// CHECK-NEXT: "prim.yield"([[T]])
// CHECK: "loop.kernel"([[COPY]],
// CHECK-NEXT: ^bb0
// CHECK-NEXT: "loop.matmul"(%arg
func.func @columns_that_would_share_a_cache_set_are_copied(%arg0: tensor<2x512xf32>) -> tensor<512x4xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0]} : (tensor<2x512xf32>) -> tensor<512x2xf32>
  %1 = "prim.constant"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00], [4.000000e+00, 5.000000e+00, 6.000000e+00, 7.000000e+00]]> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %2 = "prim.dot"(%0, %1) : (tensor<512x2xf32>, tensor<2x4xf32>) -> tensor<512x4xf32>
  return %2 : tensor<512x4xf32>
}

// -----

// CHECK-LABEL: func.func @other_columns_are_read_in_place
// CHECK-NEXT: "loop.kernel"(%arg0, %arg1)
// CHECK: [[T:%[a-z0-9]+]] = "prim.transpose"(%arg2)
// CHECK-NEXT: "loop.matmul"([[T]], %arg3)
func.func @other_columns_are_read_in_place(%arg0: tensor<2x100xf32>, %arg1: tensor<1x2x8xf32>) -> tensor<100x8xf32> {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0]} : (tensor<2x100xf32>) -> tensor<100x2xf32>
  %1 = "loop.matmul"(%0, %arg1) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<100x2xf32>, tensor<1x2x8xf32>) -> tensor<100x8xf32>
  return %1 : tensor<100x8xf32>
}

// -----

// CHECK-LABEL: func.func @a_value_with_two_readers_is_computed_once
// CHECK-NEXT: [[E:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: "prim.exp"
// CHECK: [[A:%[a-z0-9]+]] = "loop.kernel"([[E]])
// CHECK-NOT: "prim.exp"
// CHECK: [[B:%[a-z0-9]+]] = "loop.kernel"([[E]])
// CHECK-NOT: "prim.exp"
// CHECK: return [[A]], [[B]]
func.func @a_value_with_two_readers_is_computed_once(%arg0: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = "prim.exp"(%arg0) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "prim.neg"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "prim.abs"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  return %1, %2 : tensor<8xf32>, tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_view_is_copied_into_each_reader
// CHECK-NEXT: "loop.kernel"(%arg0)
// CHECK: [[A:%[a-z0-9]+]] = "prim.transpose"
// CHECK-NEXT: "prim.exp"([[A]])
// CHECK: "loop.kernel"(%arg0)
// CHECK: [[B:%[a-z0-9]+]] = "prim.transpose"
// CHECK-NEXT: "prim.abs"([[B]])
func.func @a_view_is_copied_into_each_reader(%arg0: tensor<4x8xf32>) -> (tensor<8x4xf32>, tensor<8x4xf32>) {
  %0 = "prim.transpose"(%arg0) {perm = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %1 = "prim.exp"(%0) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  %2 = "prim.abs"(%0) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return %1, %2 : tensor<8x4xf32>, tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_value_that_a_broadcast_would_repeat_is_stored
// CHECK-NEXT: [[E:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: "prim.exp"
// CHECK: "loop.kernel"([[E]], %arg1)
// CHECK-NOT: "prim.exp"
// CHECK: return
func.func @a_value_that_a_broadcast_would_repeat_is_stored(%arg0: tensor<4x1xf32>, %arg1: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %0 = "prim.exp"(%arg0) : (tensor<4x1xf32>) -> tensor<4x1xf32>
  %1 = "prim.broadcast"(%0) {shape = [4, 8]} : (tensor<4x1xf32>) -> tensor<4x8xf32>
  %2 = "prim.transpose"(%1) {perm = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %3 = "prim.transpose"(%arg1) {perm = [1, 0]} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %4 = "prim.add"(%2, %3) : (tensor<8x4xf32>, tensor<8x4xf32>) -> tensor<8x4xf32>
  return %4 : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_cheap_value_is_computed_at_two_places
// CHECK-NEXT: [[K:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[A:%[a-z0-9]+]] = "prim.abs"
// CHECK-COUNT-2: "prim.slice"([[A]])
// CHECK: return [[K]]
func.func @a_cheap_value_is_computed_at_two_places(%arg0: tensor<9xf32>) -> tensor<8xf32> {
  %0 = "prim.abs"(%arg0) : (tensor<9xf32>) -> tensor<9xf32>
  %1 = "prim.slice"(%0) {shape = [8], start = [0], step = [1]} : (tensor<9xf32>) -> tensor<8xf32>
  %2 = "prim.slice"(%0) {shape = [8], start = [1], step = [1]} : (tensor<9xf32>) -> tensor<8xf32>
  %3 = "prim.add"(%1, %2) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %3 : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_costly_value_is_not
// CHECK-NEXT: [[E:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: "prim.exp"
// CHECK: "loop.kernel"([[E]])
// CHECK-COUNT-2: "prim.slice"(%arg
func.func @a_costly_value_is_not(%arg0: tensor<9xf32>) -> tensor<8xf32> {
  %0 = "prim.exp"(%arg0) : (tensor<9xf32>) -> tensor<9xf32>
  %1 = "prim.slice"(%0) {shape = [8], start = [0], step = [1]} : (tensor<9xf32>) -> tensor<8xf32>
  %2 = "prim.slice"(%0) {shape = [8], start = [1], step = [1]} : (tensor<9xf32>) -> tensor<8xf32>
  %3 = "prim.add"(%1, %2) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %3 : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_gather_joins_its_reader_but_its_table_is_stored
// CHECK-NEXT: [[TABLE:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: "prim.exp"
// CHECK: "loop.kernel"([[TABLE]], %arg1)
// CHECK: [[G:%[a-z0-9]+]] = "prim.gather"
// CHECK-NEXT: "prim.abs"([[G]])
func.func @a_gather_joins_its_reader_but_its_table_is_stored(%arg0: tensor<9x4xf32>, %arg1: tensor<3xi32>) -> tensor<3x4xf32> {
  %0 = "prim.exp"(%arg0) : (tensor<9x4xf32>) -> tensor<9x4xf32>
  %1 = "prim.gather"(%0, %arg1) {axis = 0, batch_dims = 0} : (tensor<9x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  %2 = "prim.abs"(%1) : (tensor<3x4xf32>) -> tensor<3x4xf32>
  return %2 : tensor<3x4xf32>
}

// -----

// CHECK-LABEL: func.func @a_concatenation_computes_its_parts_and_ends_its_kernel
// CHECK-NEXT: [[JOINED:%[a-z0-9]+]] = "loop.kernel"(%arg0, %arg1)
// CHECK: [[A:%[a-z0-9]+]] = "prim.exp"
// CHECK-NEXT: [[B:%[a-z0-9]+]] = "prim.abs"
// CHECK-NEXT: [[C:%[a-z0-9]+]] = "prim.concat"([[A]], [[B]])
// CHECK-NEXT: "prim.yield"([[C]])
// CHECK: "loop.kernel"([[JOINED]])
func.func @a_concatenation_computes_its_parts_and_ends_its_kernel(%arg0: tensor<4xf32>, %arg1: tensor<3xf32>) -> tensor<7xf32> {
  %0 = "prim.exp"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "prim.abs"(%arg1) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "prim.concat"(%0, %1) {axis = 0} : (tensor<4xf32>, tensor<3xf32>) -> tensor<7xf32>
  %3 = "prim.tanh"(%2) : (tensor<7xf32>) -> tensor<7xf32>
  return %3 : tensor<7xf32>
}

// -----

// CHECK-LABEL: func.func @a_scan_has_a_kernel_to_itself
// CHECK-NEXT: [[E:%[a-z0-9]+]] = "loop.kernel"(%arg0)
// CHECK: [[S:%[a-z0-9]+]] = "loop.kernel"([[E]])
// CHECK-NEXT: ^bb0
// CHECK-NEXT: [[R:%[a-z0-9]+]] = "prim.scan"
// CHECK-NEXT: "prim.yield"([[R]])
// CHECK: "loop.kernel"([[S]])
func.func @a_scan_has_a_kernel_to_itself(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "prim.exp"(%arg0) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "prim.scan"(%0) {axis = 0, combine = "add"} : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "prim.abs"(%1) : (tensor<8xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @a_product_does_not_join_a_reduction
// CHECK: [[P:%[a-z0-9]+]] = "loop.kernel"(%arg0,
// CHECK: [[M:%[a-z0-9]+]] = "loop.matmul"
// CHECK-NEXT: "prim.yield"([[M]])
// CHECK: "loop.kernel"([[P]])
// CHECK: "prim.reduce"
func.func @a_product_does_not_join_a_reduction(%arg0: tensor<4x8xf32>, %arg1: tensor<1x8x8xf32>) -> tensor<4xf32> {
  %1 = "loop.matmul"(%arg0, %arg1) {accumulate = f32, columns = 8, packing = "plain"} : (tensor<4x8xf32>, tensor<1x8x8xf32>) -> tensor<4x8xf32>
  %2 = "prim.reduce"(%1) {axes = [1], combine = "add"} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @mixed_precision_rounds_only_what_it_stores
// CHECK: "prim.cast"{{.*}}inserted = true, loop.unrounded = true}
// CHECK-NEXT: "prim.add"{{.*}}{loop.unrounded = true}
func.func @mixed_precision_rounds_only_what_it_stores(%arg0: tensor<8xf32>) -> tensor<8xbf16> {
  %0 = "prim.cast"(%arg0) {dtype = bf16, inserted = true} : (tensor<8xf32>) -> tensor<8xbf16>
  %1 = "prim.add"(%0, %0) : (tensor<8xbf16>, tensor<8xbf16>) -> tensor<8xbf16>
  %2 = "prim.mul"(%1, %0) : (tensor<8xbf16>, tensor<8xbf16>) -> tensor<8xbf16>
  return %2 : tensor<8xbf16>
}

// -----

// CHECK-LABEL: func.func @a_users_own_halves_round_at_each_step
// CHECK-NOT: loop.unrounded
// CHECK: return
func.func @a_users_own_halves_round_at_each_step(%arg0: tensor<8xbf16>) -> tensor<8xbf16> {
  %0 = "prim.add"(%arg0, %arg0) : (tensor<8xbf16>, tensor<8xbf16>) -> tensor<8xbf16>
  %1 = "prim.mul"(%0, %arg0) : (tensor<8xbf16>, tensor<8xbf16>) -> tensor<8xbf16>
  return %1 : tensor<8xbf16>
}

// -----

// CHECK-LABEL: func.func @a_reshape_needs_no_kernel
// CHECK-NEXT: [[A:%[a-z0-9]+]] = "loop.alias"(%arg0) {shape = [2, 4]}
// CHECK-NEXT: return [[A]]
func.func @a_reshape_needs_no_kernel(%arg0: tensor<8xf32>) -> tensor<2x4xf32> {
  %0 = "prim.reshape"(%arg0) {shape = [2, 4]} : (tensor<8xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func.func @strings_stay_outside_kernels
// CHECK-NEXT: "prim.concat"
// CHECK-NEXT: return
func.func @strings_stay_outside_kernels(%arg0: tensor<2x!tf_type.string>) -> tensor<4x!tf_type.string> {
  %0 = "prim.concat"(%arg0, %arg0) {axis = 0 : i64} : (tensor<2x!tf_type.string>, tensor<2x!tf_type.string>) -> tensor<4x!tf_type.string>
  return %0 : tensor<4x!tf_type.string>
}

// -----

// A check has shown that the two inputs have one batch size, so no row is looked up twice.
// CHECK-LABEL: func.func @fusion_goes_past_an_assumed_shape
// CHECK-NEXT: "loop.kernel"
// CHECK-NOT: "loop.kernel"
// CHECK: "prim.gather"
// CHECK-NEXT: "prim.assume_shape"
// CHECK-NEXT: "prim.add"
func.func @fusion_goes_past_an_assumed_shape(%table: tensor<100x8xf32>, %ids: tensor<?xi32, #gk.dims<[m]>>, %x: tensor<?x8xf32, #gk.dims<[n, 8]>>) -> tensor<?x8xf32, #gk.dims<[n, 8]>> {
  %0 = "prim.gather"(%table, %ids) {axis = 0 : i64, batch_dims = 0 : i64} : (tensor<100x8xf32>, tensor<?xi32, #gk.dims<[m]>>) -> tensor<?x8xf32, #gk.dims<[m, 8]>>
  %1 = "prim.assume_shape"(%0) {shape = [#gk.dim<n>, 8]} : (tensor<?x8xf32, #gk.dims<[m, 8]>>) -> tensor<?x8xf32, #gk.dims<[n, 8]>>
  %2 = "prim.add"(%1, %x) : (tensor<?x8xf32, #gk.dims<[n, 8]>>, tensor<?x8xf32, #gk.dims<[n, 8]>>) -> tensor<?x8xf32, #gk.dims<[n, 8]>>
  return %2 : tensor<?x8xf32, #gk.dims<[n, 8]>>
}

// -----

// CHECK-LABEL: func.func @what_an_assumed_shape_repeats_is_stored
// CHECK-NEXT: "loop.kernel"
// CHECK: "prim.exp"
// CHECK: "loop.kernel"
// CHECK: "prim.assume_shape"
func.func @what_an_assumed_shape_repeats_is_stored(%row: tensor<?xf32, #gk.dims<[m]>>, %x: tensor<8x?xf32, #gk.dims<[8, n]>>) -> tensor<8x?xf32, #gk.dims<[8, n]>> {
  %0 = "prim.exp"(%row) : (tensor<?xf32, #gk.dims<[m]>>) -> tensor<?xf32, #gk.dims<[m]>>
  %1 = "prim.assume_shape"(%0) {shape = [#gk.dim<n>]} : (tensor<?xf32, #gk.dims<[m]>>) -> tensor<?xf32, #gk.dims<[n]>>
  %2 = "prim.broadcast"(%1) {shape = [8, #gk.dim<n>]} : (tensor<?xf32, #gk.dims<[n]>>) -> tensor<8x?xf32, #gk.dims<[8, n]>>
  %3 = "prim.add"(%2, %x) : (tensor<8x?xf32, #gk.dims<[8, n]>>, tensor<8x?xf32, #gk.dims<[8, n]>>) -> tensor<8x?xf32, #gk.dims<[8, n]>>
  return %3 : tensor<8x?xf32, #gk.dims<[8, n]>>
}
