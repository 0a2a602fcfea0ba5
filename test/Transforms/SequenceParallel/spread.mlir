// RUN: flash-opt %s --split-input-file --verify-diagnostics --flash-sequence-parallel=ranks=4 \
// RUN:   | FileCheck %s
// RUN: not flash-opt %s --split-input-file --flash-sequence-parallel=ranks=0 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NONE
// NONE: error: ranks must be from 1 to {{[0-9]+}}, not 0

// XTuner: an all-to-all from [B, S/n, H, D] to [B, S, H/n, D], and back.
// CHECK: shard.grid @flash_ranks(shape = 4)
// CHECK-LABEL: func @xtuner(%arg0: tensor<2x16x8x32xf16>
// CHECK-NEXT: %[[HEADS:.*]] = shard.all_to_all %arg0 {{.*}} split_axis = 2 concat_axis = 1 : tensor<2x16x8x32xf16> -> tensor<2x64x2x32xf16>
// CHECK-NEXT: %[[OUT:.*]] = flash.attention %[[HEADS]], %[[HEADS]], %[[HEADS]] layout<bshd> mask<causal>
// CHECK-NEXT: %[[SLICE:.*]] = shard.all_to_all %[[OUT]] {{.*}} split_axis = 1 concat_axis = 2 : tensor<2x64x2x32xf16> -> tensor<2x16x8x32xf16>
// CHECK-NEXT: return %[[SLICE]]
!x = tensor<2x64x8x32xf16>
func.func @xtuner(%x: !x {flash.sequence_axis = 1}) -> (!x {flash.sequence_axis = 1}) {
  %out = flash.attention %x, %x, %x layout<bshd> mask<causal> : !x, !x, !x -> !x
  return %out : !x
}

// -----

// Two key heads are repeated twice for four ranks, not once for each of 16 query heads.
// CHECK-LABEL: func @few_key_heads
// CHECK: flash.repeat_kv {{.*}} axis 2 times 2
// CHECK: flash.attention {{.*}} : tensor<1x64x4x8xf32>, tensor<1x64x1x8xf32>, tensor<1x64x1x8xf32>
!q = tensor<1x64x16x8xf32>
!k = tensor<1x64x2x8xf32>
func.func @few_key_heads(%q: !q, %k: !k) -> !q {
  %out = flash.attention %q, %k, %k layout<bshd> : !q, !k, !k -> !q
  return %out : !q
}

// -----

// Groups of seven still need only one key head on each rank.
// CHECK-LABEL: func @odd_groups
// CHECK: flash.attention {{.*}} : tensor<1x64x4x8xf32>, tensor<1x64x1x8xf32>, tensor<1x64x1x8xf32>
!q = tensor<1x64x14x8xf32>
!k = tensor<1x64x2x8xf32>
func.func @odd_groups(%q: !q, %k: !k) -> !q {
  %out = flash.attention %q, %k, %k layout<bshd> : !q, !k, !k -> !q
  return %out : !q
}

// -----

// A sum over the tokens needs all of them.
// CHECK-LABEL: func @pooled
// CHECK: %[[WHOLE:.*]] = shard.all_gather
// CHECK: linalg.reduce {{.*}} ins(%[[WHOLE]]
!x = tensor<1x64x4x8xf32>
func.func @pooled(%x: !x, %sum: tensor<1x4x8xf32>) -> tensor<1x4x8xf32> {
  %out = flash.attention %x, %x, %x layout<bshd> : !x, !x, !x -> !x
  %pooled = linalg.reduce { arith.addf } ins(%out : !x) outs(%sum : tensor<1x4x8xf32>) dimensions = [1]
  return %pooled : tensor<1x4x8xf32>
}

// -----

// CHECK-LABEL: func @dynamic_heads
// CHECK-NOT: shard.all
// CHECK: return
!x = tensor<1x64x?x8xf32>
func.func @dynamic_heads(%x: !x) -> !x {
  // expected-remark @+1 {{flash.attention runs whole on every rank: its head counts are dynamic}}
  %out = flash.attention %x, %x, %x layout<bshd> : !x, !x, !x -> !x
  return %out : !x
}

// -----

// expected-error @+1 {{flash.sequence_axis is 2 : i64, which names no axis of 'tensor<4x8xf32>'}}
func.func private @no_such_axis(tensor<4x8xf32> {flash.sequence_axis = 2})

// -----

// expected-error @+1 {{the program is already spread over 2 ranks, not 4}}
shard.grid @flash_ranks(shape = 2)
