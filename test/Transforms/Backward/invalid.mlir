// RUN: flash-opt %s --flash-backward=arguments=0 --split-input-file --verify-diagnostics
// RUN: not flash-opt %S/rules.mlir --flash-backward=functions=absent 2>&1 | FileCheck %s
// CHECK: error: there is no function @absent
// RUN: not flash-opt %s --flash-backward --split-input-file 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: error: no argument of this function can have a gradient

!x = tensor<1x2x3x4xf32>
func.func @no_rule(%x: !x) -> !x {
  // expected-error@+1 {{cannot differentiate 'math.exp': it has no rule}}
  %0 = math.exp %x : !x
  %1 = flash.attention %0, %x, %x layout<bhsd> : !x, !x, !x -> !x
  return %1 : !x
}

// -----

// An op needs no rule if no wanted gradient passes through it.
!x = tensor<1x2x3x4xf32>
func.func @out_of_the_way(%x: !x, %y: !x) -> !x {
  %0 = math.exp %y : !x
  %1 = flash.attention %x, %0, %0 layout<bhsd> : !x, !x, !x -> !x
  return %1 : !x
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @not_linear(%x: !x) -> !x {
  %0 = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x
  // expected-error@+1 {{cannot differentiate 'linalg.mul': it does more than move, convert, add, select and scale}}
  %1 = linalg.mul ins(%0, %0 : !x, !x) outs(%0 : !x) -> !x
  return %1 : !x
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @slopes(%slopes: tensor<1x2xf32>, %x: !x) -> !x {
  // expected-error@+1 {{cannot differentiate 'flash.attention': it has no gradient for slopes}}
  %0 = flash.attention %x, %x, %x layout<bhsd> slopes(%slopes : tensor<1x2xf32>) : !x, !x, !x -> !x
  return %0 : !x
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @paged(%x: !x, %table: tensor<1x1xi32>, %lengths: tensor<1xi32>) -> !x {
  // expected-error@+1 {{cannot differentiate 'flash.paged_attention': a paged cache is for inference}}
  %0 = flash.paged_attention %x, %x, %x layout<bhsd>
      pages(%table : tensor<1x1xi32>, lengths %lengths : tensor<1xi32>) : !x, !x, !x -> !x
  return %0 : !x
}

// -----

!x = tensor<1x2x3x4xf32>
func.func private @unknown(!x) -> !x
func.func @call(%x: !x) -> !x {
  %0 = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x
  // expected-error@+1 {{cannot differentiate 'func.call': it may have side effects}}
  %1 = func.call @unknown(%0) : (!x) -> !x
  return %1 : !x
}

// -----

// expected-error@+1 {{argument 0 has no gradient, since it is 'tensor<1x2xi1>'}}
func.func @mask(%mask: tensor<1x2xi1>) -> index {
  %0:4 = flash.index_tokens %mask : tensor<1x2xi1>
  return %0#3 : index
}

// -----

// Off the diagonal the result is the destination, though the body never reads that.
!x = tensor<1x1x3x2xf32>
!bias = tensor<1x1x3x3xf32>
func.func @partly_overwritten(%bias: !bias, %x: !x, %diagonal: tensor<3xf32>) -> !x {
  // expected-error@+1 {{cannot differentiate 'linalg.generic': it does not write each element of its result exactly once}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (0, 0, i, i)>],
                       iterator_types = ["parallel"]} ins(%diagonal : tensor<3xf32>) outs(%bias : !bias) {
  ^body(%new: f32, %old: f32):
    linalg.yield %new : f32
  } -> !bias
  %1 = flash.attention %x, %x, %x layout<bhsd> bias(%0 : !bias) : !x, !x, !x -> !x
  return %1 : !x
}

// -----

!x = tensor<1x2x3x4xf32>
func.func private @next_seed() -> tensor<2xi64>
func.func @second_seed(%x: !x) -> !x {
  // expected-error@+1 {{cannot run 'func.call' again in the backward function: it may read memory or have side effects}}
  %seed = call @next_seed() : () -> tensor<2xi64>
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(0.5, seed %seed : tensor<2xi64>) : !x, !x, !x -> !x
  return %0 : !x
}

// -----

!x = tensor<1x2x3x4xf32>
func.func @seed_in_memory(%x: !x, %state: memref<i64>) -> !x {
  // expected-error@+1 {{cannot run 'memref.load' again in the backward function}}
  %word = memref.load %state[] : memref<i64>
  %seed = tensor.splat %word : tensor<2xi64>
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(0.5, seed %seed : tensor<2xi64>) : !x, !x, !x -> !x
  return %0 : !x
}
