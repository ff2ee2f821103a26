// RUN: graphkiln opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @+1 {{a kernel with stages needs a positive loop.band_bytes}}
  %0 = "loop.kernel"(%x) ({
  ^bb0(%a: tensor<4x8xf32>):
    %1 = "loop.stage"(%a) ({
    ^bb0(%b: tensor<4x8xf32>):
      %2 = "prim.exp"(%b) : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%2) : (tensor<4x8xf32>) -> ()
    }) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %3 = "loop.stage"(%1) ({
    ^bb0(%c: tensor<4x8xf32>):
      %4 = "prim.neg"(%c) : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%4) : (tensor<4x8xf32>) -> ()
    }) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    "prim.yield"(%3) : (tensor<4x8xf32>) -> ()
  }) {loop.band_bytes = 0} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @+1 {{a stage must read an earlier one a few lines at a time}}
  %0 = "loop.kernel"(%x) ({
  ^bb0(%a: tensor<4x8xf32>):
    %1 = "loop.stage"(%a) ({
    ^bb0(%b: tensor<4x8xf32>):
      %2 = "prim.exp"(%b) : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%2) : (tensor<4x8xf32>) -> ()
    }) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %3 = "loop.stage"(%1) ({
    ^bb0(%c: tensor<4x8xf32>):
      %4 = "prim.slice"(%c) {shape = [4, 8], start = [3, 0], step = [-1, 1]} : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%4) : (tensor<4x8xf32>) -> ()
    }) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    "prim.yield"(%3) : (tensor<4x8xf32>) -> ()
  }) {loop.band_bytes = 64} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @+1 {{this stage cannot be made a few lines at a time}}
  %0 = "loop.kernel"(%x) ({
  ^bb0(%a: tensor<4x8xf32>):
    %1 = "loop.stage"(%a) ({
    ^bb0(%b: tensor<4x8xf32>):
      %2 = "prim.exp"(%b) : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%2) : (tensor<4x8xf32>) -> ()
    }) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %3 = "loop.stage"(%1) ({
    ^bb0(%c: tensor<4x8xf32>):
      %4 = "prim.scan"(%c) {axis = 0, combine = "add"} : (tensor<4x8xf32>) -> tensor<4x8xf32>
      "prim.yield"(%4) : (tensor<4x8xf32>) -> ()
    }) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    "prim.yield"(%3) : (tensor<4x8xf32>) -> ()
  }) {loop.band_bytes = 64} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}
