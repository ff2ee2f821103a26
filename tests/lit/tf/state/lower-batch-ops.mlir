// RUN: graphkiln opt %s -p lower-batch-ops --verify-each --split-input-file --verify-diagnostics | filecheck %s
// RUN: graphkiln opt %s -p 'lower-batch-ops{inline}' --verify-each --split-input-file --verify-diagnostics | filecheck %s --check-prefix INLINE

// CHECK-LABEL: func.func @function
// CHECK-NEXT: %0 = "batch.enqueue"(%arg0, %arg1) {allowed_batch_sizes = [2, 4], {{.*}}batched = 1 {{.*}}program = @add_batched, repeatable = true{{.*}}shared_name = "node"
// CHECK-NEXT: %1 = "batch.await"(%0)
// CHECK-LABEL: func.func private @add_batched
// CHECK-NEXT: %0 = "batch.concatenate"(%arg2, %arg0)
// CHECK-NEXT: %1 = "batch.pad"(%arg2, %0)
// CHECK-NEXT: %2 = "batch.call"(%1, %arg1) {callee = @add}
// CHECK-NEXT: "batch.split"(%arg2, %2)
// INLINE-LABEL: func.func @function
// INLINE-NEXT: %0 = "tf.StatefulPartitionedCall"(%arg0, %arg1) <{f = @add}>
// INLINE-NEXT: return %0
func.func @function(%x: tensor<?x3xf32>, %captured: tensor<3xf32>) -> tensor<*xf32> {
  %0 = "tf.BatchFunction"(%x, %captured) <{f = @add, num_batch_threads = 1, max_batch_size = 4, batch_timeout_micros = 10, allowed_batch_sizes = [2, 4], Tin = [f32], Tcaptured = [f32]}> : (tensor<?x3xf32>, tensor<3xf32>) -> tensor<*xf32> loc("node")
  return %0 : tensor<*xf32>
}
func.func private @add(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.AddV2"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @batch_and_unbatch
// CHECK-NEXT: %0 = "batch.enqueue"(%arg0) {{.*}}whole = true
// CHECK-NEXT: %1:3 = "batch.await"(%0)
// CHECK-NEXT: %2 = "batch.unbatch"(%1#0, %1#1, %1#2) {{.*}}timeout_micros = 99
// CHECK-NEXT: %3 = "batch.await"(%2)
// CHECK-NEXT: %4 = "batch.unbatch_grad"(%1#0, %1#1, %3, %1#2)
// CHECK-NEXT: %5 = "batch.await"(%4)
// CHECK: "batch.hand_over"
// INLINE-LABEL: func.func @batch_and_unbatch
// INLINE-NOT: "batch.
// INLINE: [[BATCH:%[0-9]+]]:3 = "tf.IdentityN"(%arg0
// INLINE-NEXT: [[OWN:%[0-9]+]] = "tf.IdentityN"([[BATCH]]#0)
// INLINE-NEXT: "tf.IdentityN"([[OWN]])
func.func @batch_and_unbatch(%x: tensor<?xf32>) -> tensor<*xf32> {
  %0:3 = "tf.Batch"(%x) <{num_batch_threads = 1, max_batch_size = 4, batch_timeout_micros = 10, grad_timeout_micros = 0}> : (tensor<?xf32>) -> (tensor<*xf32>, tensor<*xi64>, tensor<*xi64>)
  %1 = "tf.Unbatch"(%0#0, %0#1, %0#2) <{timeout_micros = 99}> : (tensor<*xf32>, tensor<*xi64>, tensor<*xi64>) -> tensor<*xf32>
  %2 = "tf.UnbatchGrad"(%0#0, %0#1, %1, %0#2) : (tensor<*xf32>, tensor<*xi64>, tensor<*xf32>, tensor<*xi64>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @only_a_control_edge_makes_one_wait_for_another
// CHECK-NEXT: "tf.graph"
// CHECK-NEXT: "batch.enqueue"(%arg0) {{.*}}shared_name = "a"
// CHECK-NEXT: "batch.enqueue"(%arg0) {{.*}}shared_name = "c"
// CHECK-NEXT: [[A:%[0-9]+]]:2 = "batch.await"
// CHECK-NEXT: "batch.enqueue"(%arg0, [[A]]#1) {{.*}}shared_name = "b"
// CHECK-NEXT: "batch.await"
// CHECK-NEXT: "batch.await"
func.func @only_a_control_edge_makes_one_wait_for_another(%x: tensor<?xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %results:2 = "tf.graph"() ({
    %a:2 = "tf.BatchFunction"(%x) <{f = @same, num_batch_threads = 1, max_batch_size = 4, batch_timeout_micros = 10, Tin = [f32], Tcaptured = []}> : (tensor<?xf32>) -> (tensor<*xf32>, !tf_type.control) loc("a")
    %b = "tf.BatchFunction"(%x, %a#1) <{f = @same, num_batch_threads = 1, max_batch_size = 4, batch_timeout_micros = 10, Tin = [f32], Tcaptured = []}> : (tensor<?xf32>, !tf_type.control) -> tensor<*xf32> loc("b")
    %c = "tf.BatchFunction"(%x) <{f = @same, num_batch_threads = 1, max_batch_size = 4, batch_timeout_micros = 10, Tin = [f32], Tcaptured = []}> : (tensor<?xf32>) -> tensor<*xf32> loc("c")
    "tf.fetch"(%b, %c) : (tensor<*xf32>, tensor<*xf32>) -> ()
  }) : () -> (tensor<*xf32>, tensor<*xf32>)
  return %results#0, %results#1 : tensor<*xf32>, tensor<*xf32>
}
func.func private @same(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

func.func @wrong_count(%x: tensor<?xf32>) -> tensor<*xf32> {
  // expected-error@+1 {{Function takes 2 argument(s) but 1 argument(s) were passed}}
  %0 = "tf.BatchFunction"(%x) <{f = @first, num_batch_threads = 1, max_batch_size = 4, batch_timeout_micros = 10, Tin = [f32], Tcaptured = []}> : (tensor<?xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
func.func private @first(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @a_plain_call_is_not_batched(
// CHECK-NEXT: %[[Y:.*]] = "tf.StatefulPartitionedCall"(%arg0)
// CHECK-NEXT: return %[[Y]] :
func.func @a_plain_call_is_not_batched(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = "tf.StatefulPartitionedCall"(%x) <{f = @same}> : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func private @same(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}
