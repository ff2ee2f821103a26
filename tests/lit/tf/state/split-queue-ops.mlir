// RUN: graphkiln opt %s -p name-resources,split-queue-ops,flatten-graph --split-input-file | filecheck %s

// CHECK-LABEL: func.func @both_start_before_either_waits(
// CHECK-NEXT: %[[Q:.*]] = "tf.FIFOQueueV2"() {{.*}}shared_name = "q"
// CHECK-NEXT: %[[TAKE:.*]] = "queue.start"(%[[Q]]) {{.*}}op_type = "QueueDequeueV2"
// CHECK-NEXT: %[[PUT:.*]] = "queue.start"(%[[Q]], %arg0) {{.*}}op_type = "QueueEnqueueV2"
// CHECK-NEXT: %[[X:.*]] = "batch.await"(%[[TAKE]])
// CHECK-NEXT: "batch.await"(%[[PUT]])
// CHECK-NEXT: return %[[X]] :
func.func @both_start_before_either_waits(%arg0: tensor<i32>) -> tensor<i32> {
  %0 = "tf.graph"() ({
    %q = "tf.FIFOQueueV2"() {component_types = [i32]} : () -> tensor<!tf_type.resource> loc("q")
    %x = "tf.QueueDequeueV2"(%q) : (tensor<!tf_type.resource>) -> tensor<i32>
    %put = "tf.QueueEnqueueV2"(%q, %arg0) : (tensor<!tf_type.resource>, tensor<i32>) -> !tf_type.control
    "tf.fetch"(%x, %put) : (tensor<i32>, !tf_type.control) -> ()
  }) : () -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @one_op_stays_whole(
// CHECK-NEXT: %[[X:.*]] = "tf.QueueDequeueV2"(%arg0)
// CHECK-NEXT: return %[[X]] :
func.func @one_op_stays_whole(%arg0: tensor<!tf_type.resource>) -> tensor<i32> {
  %x = "tf.QueueDequeueV2"(%arg0) : (tensor<!tf_type.resource>) -> tensor<i32>
  return %x : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @a_control_edge_makes_the_second_wait(
// CHECK-NEXT: %[[PUT:.*]] = "queue.start"(%arg0, %arg1) {{.*}}op_type = "QueueEnqueueV2"
// CHECK-NEXT: "batch.await"(%[[PUT]])
// CHECK-NEXT: %[[TAKE:.*]] = "queue.start"(%arg0) {{.*}}op_type = "QueueDequeueV2"
// CHECK-NEXT: %[[Y:.*]] = "batch.await"(%[[TAKE]])
// CHECK-NEXT: return %[[Y]] :
func.func @a_control_edge_makes_the_second_wait(%q: tensor<!tf_type.resource>, %x: tensor<i32>) -> tensor<i32> {
  %r = "tf.graph"() ({
    %put = "tf.QueueEnqueueV2"(%q, %x) : (tensor<!tf_type.resource>, tensor<i32>) -> !tf_type.control
    %y = "tf.QueueDequeueV2"(%q, %put) : (tensor<!tf_type.resource>, !tf_type.control) -> tensor<i32>
    "tf.fetch"(%y) : (tensor<i32>) -> ()
  }) : () -> tensor<i32>
  return %r : tensor<i32>
}
