// The decomposition and the runtime drop the same elements. The probabilities differ in sign if not.
// RUN: flash-run -O0 --seed 1 --check %s --entry dense
// RUN: flash-run -O0 --seed 1 --check %s --entry packed

// A slice of the heads draws what the whole does, given its first head's number.
// RUN: flash-run -O0 --seed 1 %s --entry all_heads --no-fuse --output %t.npy
// RUN: flash-run -O0 --seed 1 %s --entry last_heads --check --expect %t.npy

// RUN: flash-opt %s --flash-report 2>&1 | FileCheck %s --check-prefix=REPORT
// RUN: flash-opt %s --flash-legalize=withhold=dropout 2>&1 | FileCheck %s --check-prefix=WITHHELD
// RUN: flash-opt %s --flash-unpad 2>&1 | FileCheck %s --check-prefix=UNPAD
// REPORT: dropout 0.3, probabilities
// WITHHELD: remark: flash.attention is decomposed: it needs 'dropout', which is withheld
// UNPAD: remark: attention stays padded: packing would change which elements dropout drops

// RUN: flash-run -O0 --seed 1 --check %s --entry dense --device reference \
// RUN:   --pipeline-options 'target=sm_80 withhold=grouped-heads'
// RUN: %if cuda %{ flash-sim --arch sm_80 -- flash-run -O0 --seed 1 --check %s --entry dense --device cuda --pipeline-options strict=true %}
// RUN: %if cuda %{ flash-sim --arch sm_80 -- flash-run -O0 --seed 1 --check %s --entry packed --device cuda --pipeline-options strict=true %}

!seed = tensor<2xi64>
!q = tensor<2x4x27x6xf16>
!k = tensor<2x2x21x6xf16>
!p = tensor<2x4x27x21xf32>

// The first six rows see no key, and their mean is not dropped.
func.func @dense(%q: !q, %k: !k, %v: !k, %real: tensor<2x21xi1>) -> (!q, !p) {
  %seed = arith.constant dense<[0x8123456789ABCDEF, 0x500000007]> : !seed
  %0:3 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right> empty_rows<mean>
      key_valid(%real : tensor<2x21xi1>) dropout(0.3, seed %seed : !seed)
      : !q, !k, !k -> !q, tensor<2x4x27xf32>, !p
  return %0#0, %0#2 : !q, !p
}

!tokens = tensor<30x2x8xf32>
!bounded = tensor<3x2x?x?xf32>
func.func @packed(%q: !tokens, %k: !tokens, %v: !tokens, %seed: !seed) -> (!tokens, !bounded) {
  %starts = arith.constant dense<[0, 11, 11, 30]> : tensor<4xi32>
  %max = arith.constant 20 : index
  %0:3 = flash.varlen_attention %q, %k, %v layout<thd> dropout(0.5, seed %seed : !seed)
      queries(%starts : tensor<4xi32>, max %max) keys(%starts : tensor<4xi32>, max %max)
      : !tokens, !tokens, !tokens -> !tokens, tensor<2x30xf32>, !bounded
  return %0#0, %0#2 : !tokens, !bounded
}

!all = tensor<2x5x9x4xf32>
!last = tensor<2x2x9x4xf32>
func.func @all_heads(%x: !all, %seed: !seed) -> !last {
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(0.5, seed %seed : !seed)
      : !all, !all, !all -> !all
  %last = tensor.extract_slice %0[0, 3, 0, 0] [2, 2, 9, 4] [1, 1, 1, 1] : !all to !last
  return %last : !last
}

func.func @last_heads(%all: !all, %seed: !seed) -> !last {
  %x = tensor.extract_slice %all[0, 3, 0, 0] [2, 2, 9, 4] [1, 1, 1, 1] : !all to !last
  %first = arith.constant 3 : index
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(0.5, seed %seed : !seed) first_head(%first)
      : !last, !last, !last -> !last
  return %0 : !last
}
