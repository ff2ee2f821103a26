// RUN: graphkiln opt %s -p follow-inplace-updates,flatten-graph | filecheck %s

// CHECK-LABEL: func.func @a_reader_after_the_update_sees_it(
// CHECK-NEXT: %[[NEW:.*]] = "tf.InplaceAdd"(%arg0, %arg1, %arg2)
// CHECK-NEXT: %[[Y:.*]] = "tf.Neg"(%[[NEW]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_reader_after_the_update_sees_it(%x: tensor<3xf32>, %i: tensor<1xi32>, %v: tensor<1xf32>) -> tensor<3xf32> {
  %r = "tf.graph"() ({
    %new, %done = "tf.InplaceAdd"(%x, %i, %v) : (tensor<3xf32>, tensor<1xi32>, tensor<1xf32>) -> (tensor<3xf32>, !tf_type.control)
    %y = "tf.Neg"(%x, %done) : (tensor<3xf32>, !tf_type.control) -> tensor<3xf32>
    "tf.fetch"(%y) : (tensor<3xf32>) -> ()
  }) : () -> tensor<3xf32>
  return %r : tensor<3xf32>
}

// CHECK-LABEL: func.func @an_unordered_reader_keeps_the_old_value(
// CHECK-NEXT: %[[NEW:.*]] = "tf.InplaceAdd"(%arg0, %arg1, %arg2)
// CHECK-NEXT: %[[Y:.*]] = "tf.Neg"(%arg0)
// CHECK-NEXT: return %[[NEW]], %[[Y]] :
func.func @an_unordered_reader_keeps_the_old_value(%x: tensor<3xf32>, %i: tensor<1xi32>, %v: tensor<1xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %r, %s = "tf.graph"() ({
    %new = "tf.InplaceAdd"(%x, %i, %v) : (tensor<3xf32>, tensor<1xi32>, tensor<1xf32>) -> tensor<3xf32>
    %y = "tf.Neg"(%x) : (tensor<3xf32>) -> tensor<3xf32>
    "tf.fetch"(%new, %y) : (tensor<3xf32>, tensor<3xf32>) -> ()
  }) : () -> (tensor<3xf32>, tensor<3xf32>)
  return %r, %s : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: func.func @an_identity_shares_the_buffer_and_a_copy_does_not(
// CHECK: %[[COPY:.*]] = "tf.DeepCopy"(%arg0)
// CHECK-NEXT: %[[NEW:.*]] = "tf.InplaceUpdate"(%arg0, %arg1, %arg2)
// CHECK-NEXT: %[[Y:.*]] = "tf.Sub"(%[[NEW]], %[[COPY]])
// CHECK-NEXT: return %[[Y]] :
func.func @an_identity_shares_the_buffer_and_a_copy_does_not(%x: tensor<3xf32>, %i: tensor<1xi32>, %v: tensor<1xf32>) -> tensor<3xf32> {
  %r = "tf.graph"() ({
    %alias = "tf.Identity"(%x) : (tensor<3xf32>) -> tensor<3xf32>
    %copy = "tf.DeepCopy"(%x) : (tensor<3xf32>) -> tensor<3xf32>
    %new, %done = "tf.InplaceUpdate"(%x, %i, %v) : (tensor<3xf32>, tensor<1xi32>, tensor<1xf32>) -> (tensor<3xf32>, !tf_type.control)
    %y = "tf.Sub"(%alias, %copy, %done) : (tensor<3xf32>, tensor<3xf32>, !tf_type.control) -> tensor<3xf32>
    "tf.fetch"(%y) : (tensor<3xf32>) -> ()
  }) : () -> tensor<3xf32>
  return %r : tensor<3xf32>
}

// CHECK-LABEL: func.func @two_updates_of_one_buffer_both_count(
// CHECK-NEXT: %[[A:.*]] = "tf.InplaceAdd"(%arg0, %arg1, %arg2)
// CHECK-NEXT: %[[B:.*]] = "tf.InplaceSub"(%[[A]], %arg1, %arg2)
// CHECK-NEXT: %[[Y:.*]] = "tf.Neg"(%[[B]])
// CHECK-NEXT: return %[[Y]] :
func.func @two_updates_of_one_buffer_both_count(%x: tensor<3xf32>, %i: tensor<1xi32>, %v: tensor<1xf32>) -> tensor<3xf32> {
  %r = "tf.graph"() ({
    %a, %added = "tf.InplaceAdd"(%x, %i, %v) : (tensor<3xf32>, tensor<1xi32>, tensor<1xf32>) -> (tensor<3xf32>, !tf_type.control)
    %b, %subtracted = "tf.InplaceSub"(%x, %i, %v) : (tensor<3xf32>, tensor<1xi32>, tensor<1xf32>) -> (tensor<3xf32>, !tf_type.control)
    %y = "tf.Neg"(%x, %added, %subtracted) : (tensor<3xf32>, !tf_type.control, !tf_type.control) -> tensor<3xf32>
    "tf.fetch"(%y) : (tensor<3xf32>) -> ()
  }) : () -> tensor<3xf32>
  return %r : tensor<3xf32>
}
