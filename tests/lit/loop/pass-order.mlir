// A pass that is given the wrong IR or options says so. None leaves IR that the verifier would refuse.

// RUN: not graphkiln opt %s -p 'target-cpu{arch=avx2},tile-contractions' 2>&1 | filecheck %s --check-prefix=FOR-GPU
// FOR-GPU: error: this needs IR for a GPU (see target-gpu), but it is for avx2

// RUN: not graphkiln opt %s -p 'tile-contractions,target-cpu{arch=avx2}' 2>&1 | filecheck %s --check-prefix=TILED
// TILED: error: loop.tiled_dot is for a GPU, but the module's target is avx2

// RUN: not graphkiln opt %s -p fuse,plan-buffers 2>&1 | filecheck %s --check-prefix=UNPACKED
// UNPACKED: error: prim.dot is in no kernel; run pack-weights or tile-contractions, and then fuse

// RUN: not graphkiln opt %s -p tile-contractions,fuse,schedule 2>&1 | filecheck %s --check-prefix=NO-TARGET
// NO-TARGET: error: a schedule is for a target, and the module records none

// RUN: not graphkiln opt %s -p pack-weights,fuse,plan-buffers --emit llvm 2>&1 | filecheck %s --check-prefix=UNSCHEDULED
// UNSCHEDULED: error: a kernel needs a loop.schedule, which the pass `schedule` gives it

// RUN: graphkiln opt %s -p cpu-kernels | sed 's/loop.buffers = \[\["result", 0\]\], //' | not graphkiln opt --emit llvm 2>&1 | filecheck %s --check-prefix=UNPLANNED
// UNPLANNED: error: loop.kernel needs a loop.buffers, which the pass `plan-buffers` gives it

func.func @main(%arg0: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = "prim.dot"(%arg0, %arg0) : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
