// RUN: graphkiln opt %s -p fold-scales,dce --verify-each | filecheck %s

// CHECK-LABEL: func.func @batch_norm
// CHECK-NEXT: %0 = "prim.constant"() {value = dense<{{\[\[}}2.000000e+00, 6.000000e+00]]>
// CHECK-NEXT: %1 = "prim.dot"(%arg0, %0)
// CHECK-NEXT: dense<[2.100000e+01, 6.100000e+01]>
// CHECK-NEXT: %3 = "prim.broadcast"
// CHECK-NEXT: %4 = "prim.add"(%1, %3)
// CHECK-NEXT: return %4
func.func @batch_norm(%x: tensor<1x1xf32>) -> tensor<1x2xf32> {
  %w = "prim.constant"() {value = dense<[[1.0, 2.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %bias = "prim.constant"() {value = dense<[[10.0, 20.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %scale = "prim.constant"() {value = dense<[[2.0, 3.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %offset = "prim.constant"() {value = dense<1.0> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %1 = "prim.add"(%0, %bias) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %2 = "prim.mul"(%scale, %1) : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  %3 = "prim.add"(%2, %offset) {reassociate = true} : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  return %3 : tensor<1x2xf32>
}

// CHECK-LABEL: func.func @the_users_additions_keep_their_order
// CHECK-NOT: prim.mul
// CHECK: "prim.add"
// CHECK: "prim.add"
// CHECK: return
func.func @the_users_additions_keep_their_order(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %two = "prim.constant"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %big = "prim.constant"() {value = dense<12582912.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.mul"(%0, %two) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.add"(%1, %big) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %3 = "prim.sub"(%2, %big) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %3 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @weights_would_overflow
// CHECK: "prim.mul"
func.func @weights_would_overflow(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<1.0e+25> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %scale = "prim.constant"() {value = dense<1.0e+25> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.mul"(%0, %scale) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @a_factor_for_each_row
// CHECK: "prim.mul"
func.func @a_factor_for_each_row(%x: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %scale = "prim.constant"() {value = dense<[[2.0], [4.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<2x1xf32>, tensor<1x1xf32>) -> tensor<2x1xf32>
  %1 = "prim.mul"(%0, %scale) : (tensor<2x1xf32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  return %1 : tensor<2x1xf32>
}

// CHECK-LABEL: func.func @the_product_is_needed_too
// CHECK: "prim.mul"
func.func @the_product_is_needed_too(%x: tensor<1x1xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %scale = "prim.constant"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.mul"(%0, %scale) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %0, %1 : tensor<1x1xf32>, tensor<1x1xf32>
}

// CHECK-LABEL: func.func @whole_weights_would_become_thirds
// CHECK: "prim.div"
func.func @whole_weights_would_become_thirds(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.div"(%0, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @a_floor_follows
// CHECK: "prim.div"
func.func @a_floor_follows(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<0.7> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.div"(%0, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.floor"(%1) : (tensor<1x1xf32>) -> tensor<1x1xf32>
  return %2 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @a_large_mean_is_subtracted_first
// CHECK: "prim.sub"
// CHECK-NEXT: "prim.div"
func.func @a_large_mean_is_subtracted_first(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<0.7> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %mean = "prim.constant"() {value = dense<1.0e+06> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.sub"(%0, %mean) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.div"(%1, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %2 : tensor<1x1xf32>
}
