// RUN: flash-opt %s --split-input-file --flash-page-cache --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=flash.paged_attention --implicit-check-not=flash.role
// RUN: not flash-opt %s --split-input-file --flash-page-cache=strict 2>&1 | FileCheck %s --check-prefix=STRICT

// STRICT: error: the cache is not paged

// CHECK: func.func @prefill
!x = tensor<1x2x?x8xf32>
func.func @prefill(%x: !x) -> !x {
  // expected-remark @below {{the cache is not paged: these keys are not the whole of an argument that is extended}}
  %y = flash.attention %x, %x, %x layout<bhsd> mask<causal> : !x, !x, !x -> !x
  return %y : !x
}

// -----

!new = tensor<1x2x1x8xf32>
!all = tensor<1x2x5x8xf32>
func.func @fixed_length(%x: !new, %cache: tensor<1x2x4x8xf32>) -> (!new, !all) {
  %all = tensor.concat dim(2) %cache, %x : (tensor<1x2x4x8xf32>, !new) -> !all
  // expected-remark @below {{the cache has a fixed length}}
  %y = flash.attention %x, %all, %all layout<bhsd> : !new, !all, !all -> !new
  return %y, %all : !new, !all
}

// -----

!new = tensor<1x2x1x8xf32>
!cache = tensor<1x2x?x8xf32>
func.func @newest_first(%x: !new, %cache: !cache) -> (!new, !cache) {
  %all = tensor.concat dim(2) %x, %cache : (!new, !cache) -> !cache
  // expected-remark @below {{these keys are not the whole of an argument that is extended}}
  %y = flash.attention %x, %all, %all layout<bhsd> : !new, !cache, !cache -> !new
  return %y, %all : !new, !cache
}

// -----

!new = tensor<1x2x1x8xf32>
!cache = tensor<1x2x?x8xf32>
func.func @given_bias(%x: !new, %cache: !cache, %bias: tensor<1x1x1x?xf32>) -> (!new, !cache) {
  // expected-remark @-1 {{argument 2 has a dynamic size besides its tokens, and is no cache or mask}}
  %all = tensor.concat dim(2) %cache, %x : (!cache, !new) -> !cache
  %y = flash.attention %x, %all, %all layout<bhsd> bias(%bias : tensor<1x1x1x?xf32>)
      : !new, !cache, !cache -> !new
  return %y, %all : !new, !cache
}

// -----

!new = tensor<1x2x1x8xf32>
!cache = tensor<1x2x?x8xf32>
func.func @empty_rows(%x: !new, %cache: !cache) -> (!new, !cache) {
  %all = tensor.concat dim(2) %cache, %x : (!cache, !new) -> !cache
  // expected-remark @below {{a token may see no key here}}
  %y = flash.attention %x, %all, %all layout<bhsd> empty_rows<mean>
      : !new, !cache, !cache -> !new functions(%s, %b, %h, %i, %j) {
    %four = arith.constant 4 : index
    %is_late = arith.cmpi sge, %j, %four : index
    flash.yield %is_late : i1
  }
  return %y, %all : !new, !cache
}

// -----

!new = tensor<1x2x1x8xf32>
!cache = tensor<1x2x?x8xf32>
func.func private @log(!new)
func.func @effects(%x: !new, %cache: !cache) -> (!new, !cache) {
  %all = tensor.concat dim(2) %cache, %x : (!cache, !new) -> !cache
  %y = flash.attention %x, %all, %all layout<bhsd> : !new, !cache, !cache -> !new
  // expected-remark @below {{'func.call' may have side effects}}
  func.call @log(%y) : (!new) -> ()
  return %y, %all : !new, !cache
}

// -----

// expected-remark @below {{the function has a caller}}
func.func @called() {
  return
}
// expected-remark @below {{the function has no flash.attention; run --flash-fuse first}}
func.func @caller() {
  return
}
func.func private @other() {
  func.call @called() : () -> ()
  return
}

// -----

!new = tensor<1x2x1x8xf32>
!cache = tensor<1x2x?x8xf32>
func.func @never_empty(%x: !new, %cache: !cache) -> (!new, !cache) {
  %c2 = arith.constant 2 : index
  %past = tensor.dim %cache, %c2 : !cache
  %holds = arith.cmpi sge, %past, %c2 : index
  // expected-remark @below {{the graph does not take an empty cache: two or more}}
  cf.assert %holds, "two or more"
  %all = tensor.concat dim(2) %cache, %x : (!cache, !new) -> !cache
  %y = flash.attention %x, %all, %all layout<bhsd> : !new, !cache, !cache -> !new
  return %y, %all : !new, !cache
}

// -----

// A bias hides each token from itself, and so the first token weighs a hidden key.
!new = tensor<1x2x1x8xf32>
!cache = tensor<1x2x?x8xf32>
func.func @not_itself(%x: !new, %cache: !cache) -> (!new, !cache) {
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %low = arith.constant -1.0e5 : f32
  %all = tensor.concat dim(2) %cache, %x : (!cache, !new) -> !cache
  %past = tensor.dim %cache, %c2 : !cache
  %keys = tensor.dim %all, %c2 : !cache
  %bias = tensor.generate %keys {
  ^bb0(%b: index, %h: index, %i: index, %j: index):
    %is_own = arith.cmpi eq, %j, %past : index
    %term = arith.select %is_own, %low, %zero : f32
    tensor.yield %term : f32
  } : tensor<1x1x1x?xf32>
  // expected-remark @below {{a token may see no key here}}
  %y = flash.attention %x, %all, %all layout<bhsd> bias(%bias : tensor<1x1x1x?xf32>)
      : !new, !cache, !cache -> !new
  return %y, %all : !new, !cache
}
