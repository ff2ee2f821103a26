// RUN: graphkiln opt %s -p promote-variables,lower-to-prim,dce --split-input-file | filecheck %s

// A variable that is only read gives no result.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: inputs = "input_0,w", outputs = "output_0"}
// CHECK-NEXT: %[[Y:.*]] = "prim.mul"(%arg0, %arg1)
// CHECK-NEXT: return %[[Y]] :
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %w = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2>, shared_name = "w"}> : () -> tensor<!tf_type.resource>
  %value = "tf.ReadVariableOp"(%w) : (tensor<!tf_type.resource>) -> tensor<2xf32>
  %y = "tf.Mul"(%x, %value) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// One that is written does, and a later read sees the write.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: inputs = "x,total", outputs = "y,total/updated"}
// CHECK-NEXT: %[[NEW:.*]] = "prim.sub"(%arg1, %arg0)
// CHECK-NEXT: %[[Y:.*]] = "prim.neg"(%[[NEW]])
// CHECK-NEXT: return %[[Y]], %[[NEW]] :
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> attributes {tf.entry_function = {inputs = "x", outputs = "y"}} {
  %total = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2>, shared_name = "total"}> : () -> tensor<!tf_type.resource>
  "tf.AssignSubVariableOp"(%total, %x) : (tensor<!tf_type.resource>, tensor<2xf32>) -> ()
  %value = "tf.ReadVariableOp"(%total) : (tensor<!tf_type.resource>) -> tensor<2xf32>
  %y = "tf.Neg"(%value) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// A variable of unknown shape stays, beside one that does not.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: inputs = "fixed"
// CHECK-NEXT: %[[A:.*]] = "prim.host"() {{.*}}handler = "read_variable"
// CHECK-NEXT: return %[[A]], %arg0 :
func.func @main() -> (tensor<?xf32>, tensor<2xf32>) {
  %loose = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<?>, shared_name = "loose"}> : () -> tensor<!tf_type.resource>
  %fixed = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2>, shared_name = "fixed"}> : () -> tensor<!tf_type.resource>
  %a = "tf.ReadVariableOp"(%loose) : (tensor<!tf_type.resource>) -> tensor<?xf32>
  %b = "tf.ReadVariableOp"(%fixed) : (tensor<!tf_type.resource>) -> tensor<2xf32>
  return %a, %b : tensor<?xf32>, tensor<2xf32>
}

// -----

// A callback could look at the variable in the middle of the call.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: ) -> tensor<2xf32> {
// CHECK-NEXT: %[[X:.*]] = "prim.host"() {{.*}}handler = "read_variable"
// CHECK-NEXT: "prim.host"() {{.*}}handler = "py_func"
// CHECK-NEXT: return %[[X]] :
func.func @main() -> tensor<2xf32> {
  %v = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<2>, shared_name = "v"}> : () -> tensor<!tf_type.resource>
  %x = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<2xf32>
  "tf.PyFunc"() <{token = "f"}> : () -> ()
  return %x : tensor<2xf32>
}

// -----

// A result would be a copy of 4 MiB for the sake of one row.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: %arg0: tensor<1x1024xf32>) {
// CHECK: "prim.host"({{.*}}"table"
func.func @main(%row: tensor<1x1024xf32>) {
  %table = "tf.VarHandleOp"() <{dtype = f32, shape = #tf_type.shape<1024x1024>, shared_name = "table"}> : () -> tensor<!tf_type.resource>
  %index = "tf.Const"() <{value = dense<7> : tensor<1xi32>}> : () -> tensor<1xi32>
  "tf.ResourceScatterUpdate"(%table, %index, %row) : (tensor<!tf_type.resource>, tensor<1xi32>, tensor<1x1024xf32>) -> ()
  return
}
