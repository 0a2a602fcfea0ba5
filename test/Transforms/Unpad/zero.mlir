// RUN: flash-opt %s --flash-unpad=padded-rows=zero --verify-diagnostics | FileCheck %s
// RUN: not flash-opt %s --flash-unpad=padded-rows=drop 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: padded-rows{{.*}}'drop'

!heads = tensor<2x9x4x8xf32>
!mask = tensor<2x9xi1>

// CHECK-LABEL: @self_attention
// CHECK:       flash.unpad %arg0
// CHECK-NOT:   flash.unpad
// CHECK:       flash.varlen_attention {{.*}} queries({{.*}} keys({{.*}} empty_rows<mean>
// CHECK:       arith.addf
// CHECK:       } -> tensor<?x4x8xf32>
// CHECK-NEXT:  flash.pad
// CHECK-NEXT:  return
func.func @self_attention(%x: !heads, %m: !mask) -> !heads {
  %e = tensor.empty() : !heads
  %k = linalg.exp ins(%x : !heads) outs(%e : !heads) -> !heads
  %y = flash.attention %x, %k, %x layout<bshd> key_valid(%m : !mask) empty_rows<mean>
      : !heads, !heads, !heads -> !heads
  %z = linalg.add ins(%x, %y : !heads, !heads) outs(%e : !heads) -> !heads
  return %z : !heads
}

// Neither equal lengths nor a shared table of positions makes the queries padded.
// CHECK-LABEL: @cross_attention
// CHECK:       flash.varlen_attention
// CHECK-NOT:     queries(
// CHECK-NOT:   flash.pad
func.func @cross_attention(%x: !heads, %memory: !heads, %positions: !heads, %m: !mask) -> !heads {
  %e = tensor.empty() : !heads
  %q = linalg.add ins(%x, %positions : !heads, !heads) outs(%e : !heads) -> !heads
  %k = linalg.add ins(%memory, %positions : !heads, !heads) outs(%e : !heads) -> !heads
  // expected-remark @below {{no mask covers them, and they may not be the same tokens as the keys}}
  %y = flash.attention %q, %k, %memory layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// One tensor, but the queries run along another of its axes.
// CHECK-LABEL: @other_axis
// CHECK-NOT:   flash.pad
func.func @other_axis(%x: tensor<2x9x9x8xf32>, %m: !mask) -> tensor<2x9x9x8xf32> {
  %e = tensor.empty() : tensor<2x9x9x8xf32>
  %q = linalg.transpose ins(%x : tensor<2x9x9x8xf32>) outs(%e : tensor<2x9x9x8xf32>)
      permutation = [0, 2, 1, 3]
  // expected-remark @below {{they may not be the same tokens as the keys}}
  %y = flash.attention %q, %x, %x layout<bshd> key_valid(%m : !mask)
      : tensor<2x9x9x8xf32>, tensor<2x9x9x8xf32>, tensor<2x9x9x8xf32> -> tensor<2x9x9x8xf32>
  return %y : tensor<2x9x9x8xf32>
}

// CHECK-LABEL: @stored_mask
// CHECK-NOT:   flash.pad
func.func @stored_mask(%x: !heads) -> !heads {
  %m = arith.constant dense<[[1, 1, 0, 1, 1, 1, 0, 0, 0], [1, 0, 0, 1, 1, 1, 1, 1, 0]]> : !mask
  // expected-remark @below {{no part of the mask is an input's padding that every layer hides}}
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// The mask lets a class token pass, and is the input's for the rest.
// CHECK-LABEL: @class_token
// CHECK:       flash.varlen_attention {{.*}} queries(
func.func @class_token(%x: !heads, %given: tensor<2x8xi1>) -> !heads {
  %true = arith.constant dense<true> : tensor<2x1xi1>
  %m = tensor.concat dim(1) %true, %given : (tensor<2x1xi1>, tensor<2x8xi1>) -> !mask
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// A token is padding if it has no feature.
// CHECK-LABEL: @any_feature
// CHECK:       flash.varlen_attention {{.*}} queries(
func.func @any_feature(%x: !heads, %features: tensor<2x9x5xi1>) -> !heads {
  %false = arith.constant dense<false> : !mask
  %m = linalg.reduce { arith.ori } ins(%features : tensor<2x9x5xi1>) outs(%false : !mask)
      dimensions = [2]
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: @mixes_tokens
// CHECK-NOT:   flash.pad
func.func @mixes_tokens(%x: !heads, %m: !mask) -> !heads {
  // expected-remark @below {{padded queries are still computed: other results depend on their rows}}
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  %e = tensor.empty() : !heads
  // expected-note @below {{'linalg.softmax' reads them here}}
  %z = linalg.softmax dimension(1) ins(%y : !heads) outs(%e : !heads) -> !heads
  return %z : !heads
}

// The first position is kept, padded or not, so the keys still need their mask.
// CHECK-LABEL: @pooler
// CHECK:       flash.varlen_attention {{.*}} queries({{.*}} key_valid(
// CHECK:       %[[PADDED:.*]] = flash.pad
// CHECK:       tensor.extract_slice %[[PADDED]]
func.func @pooler(%x: !heads, %m: !mask) -> tensor<2x4x8xf32> {
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  %first = tensor.extract_slice %y[0, 0, 0, 0] [2, 1, 4, 8] [1, 1, 1, 1]
      : !heads to tensor<2x4x8xf32>
  return %first : tensor<2x4x8xf32>
}

// The graph zeroes the padded rows itself before it sums them.
// CHECK-LABEL: @masked_sum
// CHECK:       flash.varlen_attention {{.*}} queries(
// CHECK:       %[[PADDED:.*]] = flash.pad
// CHECK:       linalg.reduce {{.*}}ins(%[[PADDED]]
#all = affine_map<(b, s, h, d) -> (b, s, h, d)>
func.func @masked_sum(%x: !heads, %ints: tensor<2x9xi64>, %sum: tensor<2x4x8xf32>)
    -> tensor<2x4x8xf32> {
  %zero = arith.constant 0 : i64
  %flags = tensor.empty() : !mask
  %m = linalg.map ins(%ints : tensor<2x9xi64>) outs(%flags : !mask) (%int: i64, %out: i1) {
    %isReal = arith.cmpi ne, %int, %zero : i64
    linalg.yield %isReal : i1
  }
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  %e = tensor.empty() : !heads
  %z = linalg.generic {indexing_maps = [#all, affine_map<(b, s, h, d) -> (b, s)>, #all],
                       iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%y, %ints : !heads, tensor<2x9xi64>) outs(%e : !heads) {
  ^bb0(%value: f32, %int: i64, %out: f32):
    %weight = arith.sitofp %int : i64 to f32
    %product = arith.mulf %value, %weight : f32
    linalg.yield %product : f32
  } -> !heads
  %r = linalg.reduce { arith.addf } ins(%z : !heads) outs(%sum : tensor<2x4x8xf32>) dimensions = [1]
  return %r : tensor<2x4x8xf32>
}

// Its caller may mix the rows that it returns.
// CHECK-LABEL: @callee
// CHECK-NOT:   flash.pad
// expected-remark@+1 {{padded-rows=zero does not apply to @callee}}
func.func @callee(%x: !heads, %m: !mask) -> !heads {
  %y = flash.attention %x, %x, %x layout<bshd> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

func.func @caller(%x: !heads, %m: !mask) -> !heads {
  %y = call @callee(%x, %m) : (!heads, !mask) -> !heads
  return %y : !heads
}
