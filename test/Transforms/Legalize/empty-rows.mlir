// A kernel that knows only empty_rows<zero> is kept where cheap ops around it make it exact.
// DEFINE: %{withheld} = withhold=empty-rows-nan,empty-rows-finite,score-type
// RUN: flash-opt %s --flash-legalize=%{withheld} --verify-diagnostics -o %t.mlir
// RUN: FileCheck %s --implicit-check-not=empty_rows --implicit-check-not=score_type < %t.mlir
// RUN: flash-run -O0 --seed 1 --check %s --pipeline-options %{withheld}
// RUN: flash-run -O0 --seed 1 --check %s --pipeline-options %{withheld} --entry dynamic --shape 3x0x2x8

!q = tensor<3x7x4x8xf32>
!k = tensor<3x5x2x8xf32>
!lse = tensor<3x4x7xf32>
!valid = tensor<3x5xi1>

// CHECK-LABEL: @main
// CHECK: flash.attention %
// CHECK: flash.attention_grad
// CHECK-COUNT-3: flash.attention %
// CHECK-NOT: flash.
// CHECK: return
func.func @main(%q: !q, %k: !k, %v: !k) -> (!q, !q, !k, !k, !q, !q, !lse, !q, !q) {
  %valid = arith.constant dense<[[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]> : !valid
  %0:2 = flash.attention %q, %k, %v layout<bshd> mask<causal> align<bottom_right> empty_rows<nan>
      : !q, !k, !k -> !q, !lse
  %d:3 = flash.attention_grad %q, %k, %v layout<bshd> saved(%0#0, %0#1 : !q, !lse) grad_output(%q : !q)
      mask<causal> align<bottom_right> empty_rows<nan> : !q, !k, !k -> !q, !k, !k

  // Nothing is hidden, and nothing is low enough to be rounded.
  %1 = flash.attention %q, %k, %v layout<bshd> empty_rows<penalty(-1.0e4)> cap(30.0) score_type<f16>
      : !q, !k, !k -> !q

  // The scale brings some rows' visible scores below the fill.
  %2:2 = flash.attention %q, %k, %v layout<bshd> scale(8192.0) key_valid(%valid : !valid)
      empty_rows<fill(-1.0e4)> : !q, !k, !k -> !q, !lse
  %3 = flash.attention %q, %k, %v layout<bshd> key_valid(%valid : !valid)
      empty_rows<fill_then_bias(-1.0e30)> : !q, !k, !k -> !q

  // expected-remark@+1 {{is decomposed: it needs 'empty-rows-finite', which is withheld}}
  %4 = flash.attention %q, %k, %v layout<bshd> mask<causal> empty_rows<fill(-1.0e4)> : !q, !k, !k -> !q
  return %0#0, %d#0, %d#1, %d#2, %1, %2#0, %2#1, %3, %4 : !q, !q, !k, !k, !q, !q, !lse, !q, !q
}

// Without keys, the result is zero.
!any = tensor<3x?x2x8xf32>
// CHECK-LABEL: @dynamic
// CHECK-COUNT-2: flash.attention %
func.func @dynamic(%q: !q, %k: !any) -> (!q, !q) {
  %valid = arith.constant dense<[[1], [0], [1]]> : tensor<3x1xi1>
  %0 = flash.attention %q, %k, %k layout<bshd> empty_rows<nan> : !q, !any, !any -> !q
  %1 = flash.attention %q, %k, %k layout<bshd> key_valid(%valid : tensor<3x1xi1>)
      empty_rows<fill(-1.0e4)> : !q, !any, !any -> !q
  return %0, %1 : !q, !q
}
