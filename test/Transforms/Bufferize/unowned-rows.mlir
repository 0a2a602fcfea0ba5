// Packed rows that no sequence owns are zero, with an lse of -infinity, whatever buffer they get.
// RUN: flash-run -O0 --print %s | tr -d ' \n[]' | FileCheck %s
// RUN: flash-run -O0 --print %s --no-fuse | tr -d ' \n[]' | FileCheck %s
// RUN: flash-run -O0 --print %s --pipeline-options withhold=empty-rows-nan | tr -d ' \n[]' | FileCheck %s

// RUN: flash-opt %s --one-shot-bufferize=bufferize-function-boundaries | FileCheck %s --check-prefix=FILLS
// RUN: flash-opt %s --flash-add-destinations --flash-add-destinations | FileCheck %s --check-prefix=FILLS

!x = tensor<4x1x1xf32>
!lse = tensor<1x4xf32>
!list = tensor<2xi32>
!pool = tensor<1x2x1x1xf32>

// FILLS-LABEL: @main
// FILLS-COUNT-2: linalg.fill
// FILLS-NEXT: flash.varlen_attention
func.func @main() -> (!x, !lse, !x, !x, !x, !x, !x) {
  %x = arith.constant dense<3.0> : !x
  %starts = arith.constant dense<[1, 2]> : !list
  %max = arith.constant 2 : index

  // CHECK: 0,3,0,0
  // CHECK-SAME: -inf,9,-inf,-inf
  %y, %lse = flash.varlen_attention %x, %x, %x layout<thd> empty_rows<nan>
      queries(%starts : !list, max %max) keys(%starts : !list, max %max) : !x, !x, !x -> !x, !lse

  // The gradient of V.
  // CHECK-SAME: 0,3,0,0
  %d:3 = flash.attention_grad %x, %x, %x layout<thd> saved(%y, %lse : !x, !lse) grad_output(%x : !x)
      queries(%starts : !list, max %max) keys(%starts : !list, max %max) : !x, !x, !x -> !x, !x, !x

  // A destination keeps what it holds, and an empty one holds nothing.
  // CHECK-SAME: 7,3,7,7
  // CHECK-SAME: 0,3,0,0
  %old = arith.constant dense<7.0> : !x
  %kept = flash.varlen_attention %x, %x, %x layout<thd> into(%old : !x)
      queries(%starts : !list, max %max) keys(%starts : !list, max %max) : !x, !x, !x -> !x
  %empty = tensor.empty() : !x
  %cleared = flash.varlen_attention %kept, %x, %x layout<thd> into(%empty : !x)
      queries(%starts : !list, max %max) keys(%starts : !list, max %max) : !x, !x, !x -> !x

  // CHECK-SAME: 0,5,0,0
  %pool = arith.constant dense<5.0> : !pool
  %table = arith.constant dense<0> : tensor<1x1xi32>
  %lengths = arith.constant dense<2> : tensor<1xi32>
  %paged = flash.paged_attention %cleared, %pool, %pool layout<thd, bshd> queries(%starts : !list, max %max)
      pages(%table : tensor<1x1xi32>, lengths %lengths : tensor<1xi32>) : !x, !pool, !pool -> !x

  // CHECK-SAME: 0,3,0,0
  %merged:2 = flash.merge outputs(%y, %y : !x, !x) lses(%lse, %lse : !lse, !lse) layout<thd>
  return %y, %lse, %d#2, %kept, %cleared, %paged, %merged#0 : !x, !lse, !x, !x, !x, !x, !x
}

// Unpadding leaves no such row, and says so.
// FILLS-LABEL: @all_owned
// FILLS-NOT: linalg.fill
// FILLS: flash.varlen_attention
func.func @all_owned(%x: !x, %starts: !list, %max: index) -> !x {
  %y = flash.varlen_attention %x, %x, %x layout<thd> queries(%starts : !list, max %max)
      keys(%starts : !list, max %max) {flash.owns_all_rows} : !x, !x, !x -> !x
  return %y : !x
}
