// RUN: graphkiln opt %s -p 'target-cpu{arch=avx2}' --split-input-file --verify-diagnostics | filecheck %s

// CHECK: module attributes {loop.target = {arch = "avx2", has_bf16 = false, has_int8_dot = false, l2_bytes = 524288 : i64, system = "{{linux|macos|windows}}"}}
// CHECK-NEXT: func.func @gets_the_target
func.func @gets_the_target() {
  return
}

// -----

// CHECK: module attributes {loop.target = {arch = "avx2", l2_bytes = 2097152 : i64}}
// CHECK-NEXT: func.func @keeps_its_own_cache_size
module attributes {loop.target = {arch = "avx2", l2_bytes = 2097152}} {
  func.func @keeps_its_own_cache_size() {
    return
  }
}
