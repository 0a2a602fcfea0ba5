// Results that can be worked out by hand, through the runtime and decomposed.
// RUN: flash-run -O0 --print %s | FileCheck %s
// RUN: flash-run -O0 --print --no-fuse %s | FileCheck %s

!row = tensor<1x1x1x1xf32>
!keys = tensor<1x1x4x1xf32>
!lse = tensor<1x1x1xf32>

func.func @main() -> (!row, !row, !lse, !row, !row, !row, !row, !row, !row, !row, !row, !row) {
  %q = arith.constant dense<1.0> : !row
  %k = arith.constant dense<0.0> : !keys
  %v = arith.constant dense<[[[[1.0], [2.0], [3.0], [10.0]]]]> : !keys
  %none = arith.constant dense<false> : tensor<1x4xi1>

  // Every key biased by the lowest float: the mean.
  // CHECK-LABEL: result 0:
  // CHECK: {{\[+}}4{{\]+}}
  %lowest = arith.constant dense<-3.40282347E+38> : tensor<1x1x1x4xf32>
  %0 = flash.attention %q, %v, %v layout<bhsd> bias(%lowest : tensor<1x1x1x4xf32>)
      : !row, !keys, !keys -> !row

  // No key: zero, with an lse of -infinity.
  // CHECK-LABEL: result 1:
  // CHECK: {{\[+}}0{{\]+}}
  // CHECK-LABEL: result 2:
  // CHECK: {{\[+}}-inf{{\]+}}
  %1:2 = flash.attention %q, %k, %v layout<bhsd> key_valid(%none : tensor<1x4xi1>)
      : !row, !keys, !keys -> !row, !lse

  // Or the mean, if asked.
  // CHECK-LABEL: result 3:
  // CHECK: {{\[+}}4{{\]+}}
  %2 = flash.attention %q, %v, %v layout<bhsd> key_valid(%none : tensor<1x4xi1>) empty_rows<mean>
      : !row, !keys, !keys -> !row

  // A penalty leaves the scores to decide, and the largest wins.
  // CHECK-LABEL: result 4:
  // CHECK: {{\[+}}10{{\]+}}
  %3 = flash.attention %q, %v, %v layout<bhsd> scale(20.0) key_valid(%none : tensor<1x4xi1>)
      empty_rows<penalty(-10000.0)> : !row, !keys, !keys -> !row

  // Real scores far below -50000 are an ordinary softmax.
  // CHECK-LABEL: result 5:
  // CHECK: {{\[+}}1{{\]+}}
  %4 = flash.attention %q, %v, %v layout<bhsd> scale(-60000.0) : !row, !keys, !keys -> !row

  // Slots past a sequence's length hold NaN.
  // CHECK-LABEL: result 6:
  // CHECK: {{\[+}}2{{\]+}}
  %stale = arith.constant dense<[[[[1.0], [3.0], [0x7FC00000], [0x7FC00000]]]]> : !keys
  %table = arith.constant dense<0> : tensor<1x1xi32>
  %lengths = arith.constant dense<2> : tensor<1xi32>
  %5 = flash.paged_attention %q, %stale, %stale layout<bhsd> scale(0.0)
      pages(%table : tensor<1x1xi32>, lengths %lengths : tensor<1xi32>) : !row, !keys, !keys -> !row

  // A part that saw no key leaves the other.
  // CHECK-LABEL: result 7:
  // CHECK: {{\[+}}4{{\]+}}
  %all:2 = flash.attention %q, %k, %v layout<bhsd> : !row, !keys, !keys -> !row, !lse
  %6:2 = flash.merge outputs(%1#0, %all#0 : !row, !row) lses(%1#1, %all#1 : !lse, !lse) layout<bhsd>

  // CHECK-LABEL: result 8:
  // CHECK: {{\[+}}0{{\]+}}
  %7:2 = flash.merge outputs(%1#0, %1#0 : !row, !row) lses(%1#1, %1#1 : !lse, !lse) layout<bhsd>

  // A value of NaN shows just if its key is visible.
  // CHECK-LABEL: result 9:
  // CHECK: {{\[+}}2{{\]+}}
  // CHECK-LABEL: result 10:
  // CHECK: {{\[+-?}}nan{{\]+}}
  %8 = flash.attention %q, %k, %stale layout<bhsd> window<right = 1> : !row, !keys, !keys -> !row
  %9 = flash.attention %q, %k, %stale layout<bhsd> window<right = 2> : !row, !keys, !keys -> !row

  // Parts that are all NaN for want of a key merge to NaN.
  // CHECK-LABEL: result 11:
  // CHECK: {{\[+-?}}nan{{\]+}}
  %nan = arith.constant dense<0x7FC00000> : !row
  %10:2 = flash.merge outputs(%nan, %nan : !row, !row) lses(%1#1, %1#1 : !lse, !lse) layout<bhsd>
  return %0, %1#0, %1#1, %2, %3, %4, %5, %6#0, %7#0, %8, %9, %10#0
      : !row, !row, !lse, !row, !row, !row, !row, !row, !row, !row, !row, !row
}
