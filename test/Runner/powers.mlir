// Powers that become roots still ignore the sign of an infinity or a zero.

// RUN: flash-run %s --print | FileCheck %s
// RUN: sed s/f32/bf16/g %s | sed s/0xFF800000/0xFF80/ | flash-run - --print -O0 | FileCheck %s
// CHECK: [inf, 0, 0, nan, 4]
// CHECK: [0, inf, inf, nan, 0.25]
// CHECK: [inf, 0, 0, nan, 8]

!five = tensor<5xf32>

func.func @main() -> (!five, !five, !five) {
  %x = call @bases() : () -> !five
  %half = arith.constant dense<0.5> : !five
  %minus_half = arith.constant dense<-0.5> : !five
  %three_quarters = arith.constant dense<0.75> : !five
  %a = math.powf %x, %half : !five
  %b = math.powf %x, %minus_half : !five
  %c = math.powf %x, %three_quarters : !five
  return %a, %b, %c : !five, !five, !five
}

// Not inlined, so that the powers are not folded.
func.func private @bases() -> !five attributes {no_inline} {
  %x = arith.constant dense<[0xFF800000, -0.0, 0.0, -1.0, 16.0]> : !five
  return %x : !five
}
