// RUN: graphkiln opt %s -p canonicalize --verify-each | filecheck %s

// CHECK-LABEL: func.func @neutral_operands
// CHECK-NEXT: return %arg0
func.func @neutral_operands(%x: tensor<f32>) -> tensor<f32> {
  %one = "prim.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %minus_zero = "prim.constant"() {value = dense<-0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.mul"(%one, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "prim.div"(%0, %one) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = "prim.sub"(%1, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %3 = "prim.add"(%2, %minus_zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %3 : tensor<f32>
}

// CHECK-LABEL: func.func @zero_changes_signs_and_nans(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[V0:.*]] = "prim.add"(%arg0, %[[ZERO]])
// CHECK-NEXT: %[[V1:.*]] = "prim.mul"(%arg0, %[[ZERO]])
// CHECK-NEXT: %[[V2:.*]] = "prim.sub"(%arg0, %arg0)
// CHECK-NEXT: return %[[V0]], %[[V1]], %[[V2]] :
func.func @zero_changes_signs_and_nans(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.add"(%x, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "prim.mul"(%x, %zero) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = "prim.sub"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @integer_zero(
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"() {value = dense<0>
// CHECK-NEXT: return %arg0, %[[ZERO]] :
func.func @integer_zero(%x: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %zero = "prim.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %0 = "prim.add"(%x, %zero) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %1 = "prim.mul"(%x, %zero) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %0, %1 : tensor<i32>, tensor<i32>
}

// CHECK-LABEL: func.func @only_a_power_of_two_has_an_exact_reciprocal
// CHECK: [[EIGHTH:%[0-9]+]] = "prim.constant"() {value = dense<1.250000e-01>
// CHECK-NEXT: "prim.mul"(%arg0, [[EIGHTH]])
// CHECK-NEXT: "prim.div"(%arg0
func.func @only_a_power_of_two_has_an_exact_reciprocal(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %eight = "prim.constant"() {value = dense<8.0> : tensor<f32>} : () -> tensor<f32>
  %three = "prim.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "prim.div"(%x, %eight) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "prim.div"(%x, %three) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_cast_that_rounds_stays
// CHECK-NEXT: %0 = "prim.cast"(%arg0) {dtype = f16}
// CHECK-NEXT: %1 = "prim.cast"(%0) {dtype = f32}
// CHECK-NEXT: return %1
func.func @a_cast_that_rounds_stays(%x: tensor<f32>) -> tensor<f32> {
  %0 = "prim.cast"(%x) {dtype = f64} : (tensor<f32>) -> tensor<f64>
  %1 = "prim.cast"(%0) {dtype = f32} : (tensor<f64>) -> tensor<f32>
  %2 = "prim.cast"(%1) {dtype = f16} : (tensor<f32>) -> tensor<f16>
  %3 = "prim.cast"(%2) {dtype = f32} : (tensor<f16>) -> tensor<f32>
  return %3 : tensor<f32>
}

// CHECK-LABEL: func.func @computes_before_broadcasting(
// CHECK-NEXT: %[[EXP:.*]] = "prim.exp"(%arg0) {{.*}} -> tensor<4xf32>
// CHECK-NEXT: %[[WIDE:.*]] = "prim.broadcast"(%[[EXP]]) {shape = [100, 4]}
// CHECK-NEXT: return %[[WIDE]] :
func.func @computes_before_broadcasting(%x: tensor<4xf32>) -> tensor<100x4xf32> {
  %0 = "prim.broadcast"(%x) {shape = [100, 4]} : (tensor<4xf32>) -> tensor<100x4xf32>
  %1 = "prim.exp"(%0) : (tensor<100x4xf32>) -> tensor<100x4xf32>
  return %1 : tensor<100x4xf32>
}

// CHECK-LABEL: func.func @constants_fold
// CHECK-NEXT: %0 = "prim.constant"() {value = dense<[1.000000e+00, 4.000000e+00]>
// CHECK-NEXT: return %0
func.func @constants_fold() -> tensor<2xf32> {
  %0 = "prim.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "prim.mul"(%0, %0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: func.func @no_axis_is_repeated_by_both_operands(
// CHECK-NEXT: %[[A:.*]] = "prim.broadcast"(%arg0)
// CHECK-NEXT: %[[B:.*]] = "prim.broadcast"(%arg1)
// CHECK-NEXT: %[[SUM:.*]] = "prim.add"(%[[A]], %[[B]])
// CHECK-NEXT: return %[[SUM]] :
func.func @no_axis_is_repeated_by_both_operands(%row: tensor<1x3xf32>, %column: tensor<2x1xf32>) -> tensor<2x3xf32> {
  %a = "prim.broadcast"(%row) {shape = [2, 3]} : (tensor<1x3xf32>) -> tensor<2x3xf32>
  %b = "prim.broadcast"(%column) {shape = [2, 3]} : (tensor<2x1xf32>) -> tensor<2x3xf32>
  %sum = "prim.add"(%a, %b) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @one_unknown_operand_stops_folding(
// CHECK-NEXT: %[[C:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.mul"(%[[C]], %arg0)
// CHECK-NEXT: return %[[Y]] :
func.func @one_unknown_operand_stops_folding(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = "prim.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %y = "prim.mul"(%c, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: func.func @a_neutral_number_on_the_wrong_side(
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[ZERO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[INVERSE:.*]] = "prim.div"(%[[ONE]], %arg0)
// CHECK-NEXT: %[[NEGATIVE:.*]] = "prim.sub"(%[[ZERO]], %arg0)
// CHECK-NEXT: return %[[INVERSE]], %[[NEGATIVE]] :
func.func @a_neutral_number_on_the_wrong_side(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %one = "prim.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %zero = "prim.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %inverse = "prim.div"(%one, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %negative = "prim.sub"(%zero, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %inverse, %negative : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @the_least_number_is_neutral_for_max_only(
// CHECK-NEXT: %[[LEAST:.*]] = "prim.constant"() {value = dense<-128>
// CHECK-NEXT: %[[MIN:.*]] = "prim.min"(%arg0, %[[LEAST]])
// CHECK-NEXT: return %arg0, %[[MIN]] :
func.func @the_least_number_is_neutral_for_max_only(%x: tensor<i8>) -> (tensor<i8>, tensor<i8>) {
  %least = "prim.constant"() {value = dense<-128> : tensor<i8>} : () -> tensor<i8>
  %a = "prim.max"(%x, %least) : (tensor<i8>, tensor<i8>) -> tensor<i8>
  %b = "prim.min"(%x, %least) : (tensor<i8>, tensor<i8>) -> tensor<i8>
  return %a, %b : tensor<i8>, tensor<i8>
}

// CHECK-LABEL: func.func @false_absorbs_and_true_absorbs_or(
// CHECK-NEXT: %[[NO:.*]] = "prim.constant"() {value = dense<false>
// CHECK-NEXT: %[[YES:.*]] = "prim.constant"() {value = dense<true>
// CHECK-NEXT: return %[[NO]], %[[YES]] :
func.func @false_absorbs_and_true_absorbs_or(%p: tensor<i1>) -> (tensor<i1>, tensor<i1>) {
  %no = "prim.constant"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  %yes = "prim.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %a = "prim.and"(%p, %no) : (tensor<i1>, tensor<i1>) -> tensor<i1>
  %b = "prim.or"(%yes, %p) : (tensor<i1>, tensor<i1>) -> tensor<i1>
  return %a, %b : tensor<i1>, tensor<i1>
}

// CHECK-LABEL: func.func @one_absorbs_no_integer(
// CHECK-NEXT: %[[ONE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[A:.*]] = "prim.or"(%arg0, %[[ONE]])
// CHECK-NEXT: %[[B:.*]] = "prim.and"(%arg0, %[[ONE]])
// CHECK-NEXT: return %[[A]], %[[B]] :
func.func @one_absorbs_no_integer(%x: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %one = "prim.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %a = "prim.or"(%x, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %b = "prim.and"(%x, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %a, %b : tensor<i32>, tensor<i32>
}

// 2 ** -15 is a subnormal number in f16.
// CHECK-LABEL: func.func @a_reciprocal_that_would_underflow(
// CHECK-NEXT: %[[LARGE:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.div"(%arg0, %[[LARGE]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_reciprocal_that_would_underflow(%x: tensor<f16>) -> tensor<f16> {
  %large = "prim.constant"() {value = dense<32768.0> : tensor<f16>} : () -> tensor<f16>
  %y = "prim.div"(%x, %large) : (tensor<f16>, tensor<f16>) -> tensor<f16>
  return %y : tensor<f16>
}

// CHECK-LABEL: func.func @a_square_is_a_product(
// CHECK-NEXT: %[[SQUARE:.*]] = "prim.mul"(%arg0, %arg0)
// CHECK-NEXT: return %[[SQUARE]] :
func.func @a_square_is_a_product(%x: tensor<f32>) -> tensor<f32> {
  %two = "prim.constant"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %y = "prim.pow"(%x, %two) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @a_power_of_two_is_not_a_square(
// CHECK-NEXT: %[[TWO:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Y:.*]] = "prim.pow"(%[[TWO]], %arg0)
// CHECK-NEXT: return %[[Y]] :
func.func @a_power_of_two_is_not_a_square(%x: tensor<f32>) -> tensor<f32> {
  %two = "prim.constant"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %y = "prim.pow"(%two, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @negations_cancel(
// CHECK-NEXT: return %arg0, %arg1 :
func.func @negations_cancel(%x: tensor<f32>, %p: tensor<i1>) -> (tensor<f32>, tensor<i1>) {
  %a = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
  %b = "prim.neg"(%a) : (tensor<f32>) -> tensor<f32>
  %c = "prim.not"(%p) : (tensor<i1>) -> tensor<i1>
  %d = "prim.not"(%c) : (tensor<i1>) -> tensor<i1>
  return %b, %d : tensor<f32>, tensor<i1>
}

// CHECK-LABEL: func.func @arithmetic_and_bitwise_negation_do_not_cancel(
// CHECK-NEXT: %[[A:.*]] = "prim.not"(%arg0)
// CHECK-NEXT: %[[B:.*]] = "prim.neg"(%[[A]])
// CHECK-NEXT: return %[[B]] :
func.func @arithmetic_and_bitwise_negation_do_not_cancel(%x: tensor<i32>) -> tensor<i32> {
  %a = "prim.not"(%x) : (tensor<i32>) -> tensor<i32>
  %b = "prim.neg"(%a) : (tensor<i32>) -> tensor<i32>
  return %b : tensor<i32>
}

// CHECK-LABEL: func.func @a_sum_absorbs_a_negation(
// CHECK-NEXT: %[[A:.*]] = "prim.sub"(%arg0, %arg1)
// CHECK-NEXT: %[[B:.*]] = "prim.add"(%arg0, %arg1)
// CHECK-NEXT: %[[C:.*]] = "prim.sub"(%arg0, %arg1)
// CHECK-NEXT: return %[[A]], %[[B]], %[[C]] :
func.func @a_sum_absorbs_a_negation(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %minus_y = "prim.neg"(%y) : (tensor<f32>) -> tensor<f32>
  %a = "prim.add"(%x, %minus_y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %b = "prim.sub"(%x, %minus_y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %c = "prim.add"(%minus_y, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %a, %b, %c : tensor<f32>, tensor<f32>, tensor<f32>
}

// -(x + y) would have the other sign when it is zero.
// CHECK-LABEL: func.func @a_negated_minuend_stays(
// CHECK-NEXT: %[[MINUS_X:.*]] = "prim.neg"(%arg0)
// CHECK-NEXT: %[[Z:.*]] = "prim.sub"(%[[MINUS_X]], %arg1)
// CHECK-NEXT: return %[[Z]] :
func.func @a_negated_minuend_stays(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %minus_x = "prim.neg"(%x) : (tensor<f32>) -> tensor<f32>
  %z = "prim.sub"(%minus_x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// CHECK-LABEL: func.func @a_select_with_a_known_outcome(
// CHECK-NEXT: return %arg1, %arg2 :
func.func @a_select_with_a_known_outcome(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %no = "prim.constant"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  %a = "prim.select"(%p, %x, %x) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
  %b = "prim.select"(%no, %x, %y) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %a, %b : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func.func @a_negated_condition_swaps_the_branches(
// CHECK-NEXT: %[[Z:.*]] = "prim.select"(%arg0, %arg2, %arg1)
// CHECK-NEXT: return %[[Z]] :
func.func @a_negated_condition_swaps_the_branches(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %q = "prim.not"(%p) : (tensor<i1>) -> tensor<i1>
  %z = "prim.select"(%q, %x, %y) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// CHECK-LABEL: func.func @a_constant_mask_of_both_values(
// CHECK-NEXT: %[[MASK:.*]] = "prim.constant"()
// CHECK-NEXT: %[[Z:.*]] = "prim.select"(%[[MASK]], %arg0, %arg1)
// CHECK-NEXT: return %[[Z]] :
func.func @a_constant_mask_of_both_values(%x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %mask = "prim.constant"() {value = dense<[true, false, true]> : tensor<3xi1>} : () -> tensor<3xi1>
  %z = "prim.select"(%mask, %x, %y) : (tensor<3xi1>, tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %z : tensor<3xf32>
}

// CHECK-LABEL: func.func @an_integer_survives_a_wider_integer(
// CHECK-NEXT: return %arg0 :
func.func @an_integer_survives_a_wider_integer(%x: tensor<i8>) -> tensor<i8> {
  %wide = "prim.cast"(%x) {dtype = i32} : (tensor<i8>) -> tensor<i32>
  %back = "prim.cast"(%wide) {dtype = i8} : (tensor<i32>) -> tensor<i8>
  return %back : tensor<i8>
}

// CHECK-LABEL: func.func @an_integer_does_not_survive_a_float_of_its_width(
// CHECK-NEXT: %[[REAL:.*]] = "prim.cast"(%arg0)
// CHECK-NEXT: %[[BACK:.*]] = "prim.cast"(%[[REAL]])
// CHECK-NEXT: return %[[BACK]] :
func.func @an_integer_does_not_survive_a_float_of_its_width(%x: tensor<i32>) -> tensor<i32> {
  %real = "prim.cast"(%x) {dtype = f32} : (tensor<i32>) -> tensor<f32>
  %back = "prim.cast"(%real) {dtype = i32} : (tensor<f32>) -> tensor<i32>
  return %back : tensor<i32>
}
