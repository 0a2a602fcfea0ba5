// Offsets and windows are exact up to the ends of i64. Value j is 2^j and all scores are equal, so
// each result is the mean of the values in the window.
// RUN: flash-run -O0 --print %s --no-fuse | tr -d ' \n[]' | FileCheck %s
// RUN: flash-run -O0 --print %s | tr -d ' \n[]' | FileCheck %s
// RUN: flash-opt %s --canonicalize --flash-legalize=target=sm_80 \
// RUN:   | flash-run -O0 --print --device reference - | tr -d ' \n[]' | FileCheck %s

!q = tensor<2x1x2x1xf32>
!k = tensor<2x1x4x1xf32>
!offsets = tensor<2xi64>

func.func @main() -> (!q, !q, !q, !q) {
  %q = arith.constant dense<0.0> : !q
  %v = arith.constant dense<[[[[1.0], [2.0], [4.0], [8.0]]], [[[1.0], [2.0], [4.0], [8.0]]]]> : !k
  %ends = arith.constant dense<[9223372036854775807, -9223372036854775808]> : !offsets

  // At the top, query i sees the keys from i + 2 on; at the bottom, all.
  // CHECK: 6,8,3.75,3.75
  %0 = flash.attention %q, %v, %v layout<bhsd> offsets(%ends : !offsets)
      window<left = 9223372036854775805> : !q, !k, !k -> !q

  // At the top, all; at the bottom, those up to i - 1.
  // CHECK-SAME: 3.75,3.75,0,1
  %1 = flash.attention %q, %v, %v layout<bhsd> offsets(%ends : !offsets)
      window<right = 9223372036854775807> : !q, !k, !k -> !q

  // CHECK-SAME: 3.75,3.75,0,0
  %2 = flash.attention %q, %v, %v layout<bhsd> offsets(%ends : !offsets) mask<causal>
      : !q, !k, !k -> !q

  // CHECK-SAME: 3.75,3.75,3.75,3.75
  %3 = flash.attention %q, %v, %v layout<bhsd> align<bottom_right>
      window<left = 9223372036854775807, right = 9223372036854775807> : !q, !k, !k -> !q
  return %0, %1, %2, %3 : !q, !q, !q, !q
}
