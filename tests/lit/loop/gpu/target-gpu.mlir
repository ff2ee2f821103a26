// RUN: graphkiln opt %s -p 'target-gpu{arch=sm_90 tf32}' | filecheck %s
// RUN: not graphkiln opt %s -p 'target-gpu{arch=sm_90},target-gpu{arch=sm_75}' 2>&1 | filecheck %s --check-prefix=TWICE
// RUN: not graphkiln opt %s -p 'target-gpu,cpu-kernels' 2>&1 | filecheck %s --check-prefix=OTHER

// CHECK: module attributes {loop.target = {arch = "sm_90", multiprocessors = 132 : i64, shared_bytes = 232448 : i64, tf32 = true}}
// TWICE: error: the module is for sm_90 already, and cannot become one for sm_75
// OTHER: error: this needs IR for a CPU (see target-cpu), but it is for sm_80
func.func @main() {
  return
}
