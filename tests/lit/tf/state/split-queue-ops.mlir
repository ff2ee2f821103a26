// RUN: graphkiln opt %s -p name-resources,split-queue-ops,flatten-graph --split-input-file | filecheck %s

// CHECK-LABEL: func.func @both_start_before_either_waits
// CHECK: shared_name = "q"
// CHECK: "queue.start"{{.*}}"QueueDequeueV2"
// CHECK-NEXT: "queue.start"{{.*}}"QueueEnqueueV2"
// CHECK-NEXT: "batch.await"
// CHECK-NEXT: "batch.await"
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

// CHECK-LABEL: func.func @one_op_stays_whole
// CHECK-NOT: queue.start
// CHECK: "tf.QueueDequeueV2"
func.func @one_op_stays_whole(%arg0: tensor<!tf_type.resource>) -> tensor<i32> {
  %x = "tf.QueueDequeueV2"(%arg0) : (tensor<!tf_type.resource>) -> tensor<i32>
  return %x : tensor<i32>
}
