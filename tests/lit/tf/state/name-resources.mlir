// RUN: graphkiln opt %s -p name-resources --split-input-file | filecheck %s

// CHECK-LABEL: func.func @a_queue_takes_its_nodes_name(
// CHECK-NEXT: "tf.FIFOQueueV2"() {{.*}}shared_name = "input/queue"
// CHECK-NEXT: "tf.FIFOQueueV2"() {{.*}}shared_name = "given"
func.func @a_queue_takes_its_nodes_name() {
  %a = "tf.FIFOQueueV2"() <{component_types = [i32]}> : () -> tensor<!tf_type.resource> loc("input/queue")
  %b = "tf.FIFOQueueV2"() <{component_types = [i32], shared_name = "given"}> : () -> tensor<!tf_type.resource> loc("other")
  return
}

// -----

// CHECK-LABEL: func.func @two_functions_use_one_node_name(
// CHECK-NEXT: "tf.TextLineReaderV2"() {{.*}}shared_name = "reader"
// CHECK: func.func private @inner(
// CHECK-NEXT: "tf.TextLineReaderV2"() {{.*}}shared_name = "inner/reader"
func.func @two_functions_use_one_node_name() {
  %a = "tf.TextLineReaderV2"() : () -> tensor<!tf_type.resource> loc("reader")
  "tf.StatefulPartitionedCall"() <{f = @inner}> : () -> ()
  return
}
func.func private @inner() {
  %a = "tf.TextLineReaderV2"() : () -> tensor<!tf_type.resource> loc("reader")
  return
}

// -----

// CHECK-LABEL: func.func @only_a_table_that_init_also_has_is_named(
// CHECK-NEXT: "tf.HashTableV2"() {{.*}}shared_name = "filled"
// CHECK-NEXT: "tf.AnonymousHashTable"() <{key_dtype = i64, value_dtype = i64}>
// CHECK: func.func @init(
// CHECK-NEXT: "tf.HashTableV2"() {{.*}}shared_name = "filled"
func.func @only_a_table_that_init_also_has_is_named() {
  %a = "tf.AnonymousHashTable"() <{key_dtype = i64, value_dtype = i64}> : () -> tensor<!tf_type.resource> loc("filled")
  %b = "tf.AnonymousHashTable"() <{key_dtype = i64, value_dtype = i64}> : () -> tensor<!tf_type.resource> loc("own")
  return
}
func.func @init() {
  %a = "tf.AnonymousHashTable"() <{key_dtype = i64, value_dtype = i64}> : () -> tensor<!tf_type.resource> loc("filled")
  return
}

// -----

// CHECK-LABEL: func.func @an_iterator_for_another_device_is_new_each_time(
// CHECK: func.func private @start(
// CHECK-NEXT: "tf.AnonymousIteratorV3"() <{output_shapes = [#tf_type.shape<2>], output_types = [f32]}>
func.func @an_iterator_for_another_device_is_new_each_time(%device: tensor<!tf_type.string>) {
  %y = "tf.RemoteCall"(%device, %device) <{f = @start}> : (tensor<!tf_type.string>, tensor<!tf_type.string>) -> tensor<!tf_type.string>
  return
}
func.func private @start(%x: tensor<!tf_type.string>) -> tensor<!tf_type.string> {
  %i = "tf.IteratorV2"() <{container = "", output_shapes = [#tf_type.shape<2>], output_types = [f32], shared_name = ""}> : () -> tensor<!tf_type.resource> loc("iterator")
  return %x : tensor<!tf_type.string>
}
