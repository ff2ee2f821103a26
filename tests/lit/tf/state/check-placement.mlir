// RUN: graphkiln opt %s -p check-placement --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @spellings_of_the_cpu(
// CHECK-NEXT: "tf.NoOp"() {device = "/cpu:0"}
// CHECK-NEXT: "tf.NoOp"() {device = "CPU"}
// CHECK-NEXT: "tf.NoOp"() {device = "/job:localhost/replica:0/task:0/device:CPU:*"}
func.func @spellings_of_the_cpu() {
  "tf.NoOp"() {device = "/cpu:0"} : () -> ()
  "tf.NoOp"() {device = "CPU"} : () -> ()
  "tf.NoOp"() {device = "/job:localhost/replica:0/task:0/device:CPU:*"} : () -> ()
  return
}

// -----

func.func @a_gpu() {
  // expected-error@+1 {{Cannot assign a device for operation}}
  "tf.NoOp"() {device = "/device:GPU:0"} : () -> ()
  return
}

// -----

func.func @another_job() {
  // expected-error@+1 {{explicitly assigned to /job:ps/cpu:0}}
  "tf.NoOp"() {device = "/job:ps/cpu:0"} : () -> ()
  return
}

// -----

func.func @a_second_cpu() {
  // expected-error@+1 {{explicitly assigned to /cpu:1}}
  "tf.NoOp"() {device = "/cpu:1"} : () -> ()
  return
}
