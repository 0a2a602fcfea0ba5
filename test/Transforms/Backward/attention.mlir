// flash.attention_grad gives the same through the runtime and decomposed, for every clause.
// RUN: flash-opt %s --flash-backward=functions=scores,visibility,empty_rows,exact_rows,packed,halves,dynamic -o %t.mlir
// DEFINE: %{check} = flash-run -O0 --seed 1 --check %t.mlir --entry
// RUN: %{check} scores_backward
// RUN: %{check} scores_backward --device reference
// RUN: %{check} visibility_backward
// RUN: %{check} empty_rows_backward
// RUN: %{check} exact_rows_backward
// RUN: %{check} packed_backward
// RUN: %{check} halves_backward
// RUN: %{check} destinations
// RUN: %{check} dynamic_backward --shape 2x6x9x8 --shape 2x2x4x8 --shape 2x1x9x4 --shape 2x6x9x8
// RUN: %{check} dynamic_backward --shape 2x6x9x8 --shape 2x2x0x8 --shape 2x1x9x0 --shape 2x6x9x8

// Padded widths and repeated heads change no gradient.
// RUN: %{check} destinations --device reference --pipeline-options 'target=sm_80 strict=true'
// RUN: %{check} halves_backward --device reference --pipeline-options 'target=sm_80 withhold=grouped-heads'
// RUN: flash-opt %t.mlir --flash-expand-kv 2>/dev/null | FileCheck %s --check-prefix=EXPANDED
// EXPANDED-LABEL: @halves_backward
// EXPANDED: flash.attention_grad {{.*}} -> tensor<7x2x4x12xf16>, tensor<2x4x12x5xf16>, tensor<2x5x4x3xf16>

// RUN: %if cuda %{ flash-sim --arch sm_80 -- %{check} scores_backward --device cuda --pipeline-options strict=true %}
// RUN: %if cuda %{ flash-sim --arch sm_80 -- %{check} packed_backward --device cuda --pipeline-options strict=true %}
// RUN: %if cuda %{ flash-sim --arch sm_80 -- %{check} halves_backward --device cuda --pipeline-options strict=true %}

// RUN: %python %S/Inputs/differences.py %t.mlir %t scores 0 1 2 5 6

// Upstream's bufferization needs no help and makes no copy.
// RUN: flash-opt %t.mlir --one-shot-bufferize=bufferize-function-boundaries --flash-to-runtime \
// RUN:   | FileCheck %s --check-prefix=STOCK
// STOCK-LABEL: @scores_backward
// STOCK-NOT: memref.copy
// STOCK: llvm.call @flashrt_attention_backward(

!seed = tensor<2xi64>
!q = tensor<2x4x7x8xf32>
!k = tensor<2x2x5x8xf32>
!lse = tensor<2x4x7xf32>

func.func @scores(%q: !q, %k: !k, %v: !k, %scale: tensor<f32>, %slopes: tensor<1x4xf32>,
                  %bias: tensor<2x1x7x5xf32>, %sinks: tensor<4xf32>, %seed: !seed) -> (!q, !lse) {
  %0:2 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right> cap(1.5)
      runtime_scale(%scale : tensor<f32>) slopes(%slopes : tensor<1x4xf32>)
      bias(%bias : tensor<2x1x7x5xf32>) sinks(%sinks : tensor<4xf32>)
      dropout(0.25, seed %seed : !seed) : !q, !k, !k -> !q, !lse
  return %0#0, %0#1 : !q, !lse
}

// The last key is hidden, so its NaN has no effect.
func.func @visibility(%q: !q, %finite: !k, %queries: tensor<2x7xi1>, %queryIds: tensor<2x7xi64>,
                      %keyIds: tensor<2x5xi64>, %sink: tensor<1xf32>) -> !q {
  %nan = arith.constant dense<0x7FC00000> : tensor<2x2x1x8xf32>
  %k = tensor.insert_slice %nan into %finite[0, 0, 4, 0] [2, 2, 1, 8] [1, 1, 1, 1]
      : tensor<2x2x1x8xf32> into !k
  %keys = arith.constant dense<[[true, true, true, true, false]]> : tensor<1x5xi1>
  %offsets = arith.constant dense<[-1, 1]> : tensor<2xi32>
  %0 = flash.attention %q, %k, %k layout<bhsd> window<left = 4, right = 2> cap(3.0)
      offsets(%offsets : tensor<2xi32>) query_valid(%queries : tensor<2x7xi1>)
      key_valid(%keys : tensor<1x5xi1>) query_segments(%queryIds : tensor<2x7xi64>)
      key_segments(%keyIds : tensor<2x5xi64>) sinks(%sink : tensor<1xf32>) : !q, !k, !k -> !q
  return %0 : !q
}

// The first two rows see no key. In the last op every key has the lowest float as its bias.
func.func @empty_rows(%q: !q, %k: !k, %v: !k, %seed: !seed) -> (!q, !q, !q, !q) {
  %bias = arith.constant dense<[[[[-1.0e30, 0.0, 0.0, -1.0e30, 0.0]]]]> : tensor<1x1x1x5xf32>
  %lowest = arith.constant dense<-3.40282347E+38> : tensor<1x1x1x5xf32>
  %0 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right> empty_rows<mean>
      dropout(0.5, seed %seed : !seed) : !q, !k, !k -> !q
  %1 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right>
      empty_rows<fill(-1.0e9)> bias(%bias : tensor<1x1x1x5xf32>) : !q, !k, !k -> !q
  %2 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right>
      empty_rows<penalty(-1.0e30)> bias(%bias : tensor<1x1x1x5xf32>) : !q, !k, !k -> !q
  %3 = flash.attention %q, %k, %v layout<bhsd> bias(%lowest : tensor<1x1x1x5xf32>) : !q, !k, !k -> !q
  return %0, %1, %2, %3 : !q, !q, !q, !q
}

// Again the first two rows see no key. They are NaN, follow the bias, and follow rounded scores.
func.func @exact_rows(%q: !q, %k: !k, %v: !k, %bias: tensor<1x4x7x5xf32>) -> (!q, !q, !q) {
  %0 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right> empty_rows<nan>
      : !q, !k, !k -> !q
  %1 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right>
      empty_rows<fill_then_bias(-1.0e4)> bias(%bias : tensor<1x4x7x5xf32>) : !q, !k, !k -> !q
  %2 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right>
      empty_rows<penalty(-1.0e4)> score_type<f16> : !q, !k, !k -> !q
  return %0, %1, %2 : !q, !q, !q
}

// One sequence has no queries and one no keys, some tokens belong to none, and the bias is larger
// than the bounds.
!tokens = tensor<11x4x8xf32>
!keys = tensor<2x13x8xf32>
func.func @packed(%q: !tokens, %k: !keys, %v: !keys, %bias: tensor<4x1x6x9xf32>,
                  %sinks: tensor<4xf32>, %seed: !seed) -> (!tokens, tensor<4x11xf32>) {
  %queries = arith.constant dense<[1, 4, 4, 8, 10]> : tensor<5xi32>
  %keys = arith.constant dense<[0, 7, 9, 9, 12]> : tensor<5xi64>
  %c4 = arith.constant 4 : index
  %c7 = arith.constant 7 : index
  %0:2 = flash.varlen_attention %q, %k, %v layout<thd, htd> mask<causal> align<bottom_right>
      queries(%queries : tensor<5xi32>, max %c4) keys(%keys : tensor<5xi64>, max %c7)
      bias(%bias : tensor<4x1x6x9xf32>) sinks(%sinks : tensor<4xf32>)
      dropout(0.25, seed %seed : !seed) : !tokens, !keys, !keys -> !tokens, tensor<4x11xf32>
  return %0#0, %0#1 : !tokens, tensor<4x11xf32>
}

func.func @halves(%q: tensor<7x2x4x12xf16>, %k: tensor<2x2x12x5xf16>, %v: tensor<2x5x2x3xf16>,
                  %bias: tensor<1x4x1x5xf16>, %mask: tensor<2x1x7x5xi1>) -> tensor<2x4x7x3xf16> {
  %0 = flash.attention %q, %k, %v layout<query = sbhd, key = bhds, value = bshd, result = bhsd>
      bias(%bias : tensor<1x4x1x5xf16>) boolean_mask(%mask : tensor<2x1x7x5xi1>)
      : tensor<7x2x4x12xf16>, tensor<2x2x12x5xf16>, tensor<2x5x2x3xf16> -> tensor<2x4x7x3xf16>
  return %0 : tensor<2x4x7x3xf16>
}

!any = tensor<?x?x?x?xf32>
func.func @dynamic(%q: !any, %k: !any, %bias: tensor<?x1x?x?xf32>) -> !any {
  %0 = flash.attention %q, %k, %k layout<bhsd> mask<causal> bias(%bias : tensor<?x1x?x?xf32>)
      : !any, !any, !any -> !any
  return %0 : !any
}

// Only the keys are packed. The first and the last, and the bias past the bound, keep what their
// destinations held.
!rows = tensor<2x3x4x6xf16>
!some = tensor<9x2x6xf16>
!bias = tensor<1x4x3x7xf32>
func.func @destinations(%q: !rows, %k: !some, %v: !some, %bias: !bias, %grad: !rows, %old: !some,
                        %oldBias: !bias) -> (!rows, !some, !some, !bias) {
  %starts = arith.constant dense<[1, 6, 8]> : tensor<3xi32>
  %max = arith.constant 5 : index
  %out, %lse = flash.varlen_attention %q, %k, %v layout<bshd, thd> bias(%bias : !bias)
      keys(%starts : tensor<3xi32>, max %max) : !rows, !some, !some -> !rows, tensor<2x4x3xf32>
  %0:4 = flash.attention_grad %q, %k, %v layout<bshd, thd> saved(%out, %lse : !rows, tensor<2x4x3xf32>)
      grad_output(%grad : !rows) bias(%bias : !bias) keys(%starts : tensor<3xi32>, max %max)
      key_into(%old : !some) value_into(%old : !some) bias_into(%oldBias : !bias)
      : !rows, !some, !some -> !rows, !some, !some, !bias
  return %0#0, %0#1, %0#2, %0#3 : !rows, !some, !some, !bias
}
