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

// The product is x * 6, and the two large numbers are not merged into 0.
// CHECK-LABEL: func.func @the_users_additions_keep_their_order(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"() {value = dense<6.000000e+00>
// CHECK-NEXT: %[[DOT:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[UP:.*]] = "prim.constant"() {value = dense<1.25829120e+07>
// CHECK-NEXT: %[[WIDE_UP:.*]] = "prim.broadcast"(%[[UP]])
// CHECK-NEXT: %[[FIRST:.*]] = "prim.add"(%[[DOT]], %[[WIDE_UP]])
// CHECK-NEXT: %[[DOWN:.*]] = "prim.constant"() {value = dense<-1.25829120e+07>
// CHECK-NEXT: %[[WIDE_DOWN:.*]] = "prim.broadcast"(%[[DOWN]])
// CHECK-NEXT: %[[SECOND:.*]] = "prim.add"(%[[FIRST]], %[[WIDE_DOWN]])
// CHECK-NEXT: return %[[SECOND]] :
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

// CHECK-LABEL: func.func @weights_would_overflow(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[SCALE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[V1:.*]] = "prim.mul"(%[[V0]], %[[SCALE]])
// CHECK-NEXT: return %[[V1]] :
func.func @weights_would_overflow(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<1.0e+25> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %scale = "prim.constant"() {value = dense<1.0e+25> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.mul"(%0, %scale) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @a_factor_for_each_row(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[SCALE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[V1:.*]] = "prim.mul"(%[[V0]], %[[SCALE]])
// CHECK-NEXT: return %[[V1]] :
func.func @a_factor_for_each_row(%x: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %scale = "prim.constant"() {value = dense<[[2.0], [4.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<2x1xf32>, tensor<1x1xf32>) -> tensor<2x1xf32>
  %1 = "prim.mul"(%0, %scale) : (tensor<2x1xf32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  return %1 : tensor<2x1xf32>
}

// CHECK-LABEL: func.func @the_product_is_needed_too(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[SCALE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[V1:.*]] = "prim.mul"(%[[V0]], %[[SCALE]])
// CHECK-NEXT: return %[[V0]], %[[V1]] :
func.func @the_product_is_needed_too(%x: tensor<1x1xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %scale = "prim.constant"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.mul"(%0, %scale) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %0, %1 : tensor<1x1xf32>, tensor<1x1xf32>
}

// CHECK-LABEL: func.func @whole_weights_would_become_thirds(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[V1:.*]] = "prim.div"(%[[V0]], %[[THREE]])
// CHECK-NEXT: return %[[V1]] :
func.func @whole_weights_would_become_thirds(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.div"(%0, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @a_floor_follows(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[V1:.*]] = "prim.div"(%[[V0]], %[[THREE]])
// CHECK-NEXT: %[[V2:.*]] = "prim.floor"(%[[V1]])
// CHECK-NEXT: return %[[V2]] :
func.func @a_floor_follows(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<0.7> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.div"(%0, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.floor"(%1) : (tensor<1x1xf32>) -> tensor<1x1xf32>
  return %2 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @a_large_mean_is_subtracted_first(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[MEAN:.*]] = "prim.constant"()
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[V1:.*]] = "prim.sub"(%[[V0]], %[[MEAN]])
// CHECK-NEXT: %[[V2:.*]] = "prim.div"(%[[V1]], %[[THREE]])
// CHECK-NEXT: return %[[V2]] :
func.func @a_large_mean_is_subtracted_first(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<0.7> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %mean = "prim.constant"() {value = dense<1.0e+06> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %0 = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = "prim.sub"(%0, %mean) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %2 = "prim.div"(%1, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %2 : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @each_filter_of_a_convolution_takes_its_divisor(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"() {value = dense<{{\[\[\[}}1.500000e+00, 7.500000e-01]]]>
// CHECK-NEXT: %[[CONV:.*]] = "prim.conv"(%arg0, %[[W]])
// CHECK-NEXT: return %[[CONV]] :
func.func @each_filter_of_a_convolution_takes_its_divisor(%x: tensor<1x1x1xf32>) -> tensor<1x1x2xf32> {
  %w = "prim.constant"() {value = dense<[[[3.0, 6.0]]]> : tensor<1x1x2xf32>} : () -> tensor<1x1x2xf32>
  %divisors = "prim.constant"() {value = dense<[[[2.0, 8.0]]]> : tensor<1x1x2xf32>} : () -> tensor<1x1x2xf32>
  %y = "prim.conv"(%x, %w) {strides = [1], dilations = [1], low = [0], size = [1], groups = 1} : (tensor<1x1x1xf32>, tensor<1x1x2xf32>) -> tensor<1x1x2xf32>
  %z = "prim.div"(%y, %divisors) : (tensor<1x1x2xf32>, tensor<1x1x2xf32>) -> tensor<1x1x2xf32>
  return %z : tensor<1x1x2xf32>
}

// CHECK-LABEL: func.func @the_product_is_the_divisor(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[TWO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[Z:.*]] = "prim.div"(%[[TWO]], %[[Y]])
// CHECK-NEXT: return %[[Z]] :
func.func @the_product_is_the_divisor(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %w = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %two = "prim.constant"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %y = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %z = "prim.div"(%two, %y) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %z : tensor<1x1xf32>
}

// CHECK-LABEL: func.func @strict_numerics(
// CHECK-NEXT: %[[W:.*]] = "prim.constant"()
// CHECK-NEXT: %[[THREE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.dot"(%arg0, %[[W]])
// CHECK-NEXT: %[[Z:.*]] = "prim.mul"(%[[Y]], %[[THREE]])
// CHECK-NEXT: return %[[Z]] :
func.func @strict_numerics(%x: tensor<1x1xf32>) -> tensor<1x1xf32> attributes {gk.numerics = "strict"} {
  %w = "prim.constant"() {value = dense<0.7> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %y = "prim.dot"(%x, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %z = "prim.mul"(%y, %three) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %z : tensor<1x1xf32>
}
