// Differential attention: a weighted sum of softmaxes is one op for each.
// RUN: flash-opt %s --flash-fuse=strict | FileCheck %s --implicit-check-not=5x7
// RUN: flash-run %s -O0 --seed 1 --check
// CHECK-COUNT-2: flash.attention
!q = tensor<2x5x8xf32>
!k = tensor<2x8x7xf32>
!s = tensor<2x5x7xf32>
func.func private @probabilities(%q: !q, %k: !k) -> !s {
  %zero = arith.constant dense<0.0> : !s
  %s = linalg.batch_matmul ins(%q, %k : !q, !k) outs(%zero : !s) -> !s
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%zero : !s) -> !s
  return %p : !s
}

func.func @main(%q: !q, %k: !k, %r: !q, %l: !k, %v: tensor<2x7x8xf32>, %weight: tensor<f32>) -> !q {
  %first = call @probabilities(%q, %k) : (!q, !k) -> !s
  %second = call @probabilities(%r, %l) : (!q, !k) -> !s
  %w = tensor.extract %weight[] : tensor<f32>
  %empty = tensor.empty() : !s
  %mixed = linalg.map ins(%first, %second : !s, !s) outs(%empty : !s) (%a: f32, %b: f32, %out: f32) {
    %part = arith.mulf %b, %w : f32
    %rest = arith.subf %a, %part : f32
    linalg.yield %rest : f32
  }
  %zero = arith.constant dense<0.0> : !q
  %y = linalg.batch_matmul ins(%mixed, %v : !s, tensor<2x7x8xf32>) outs(%zero : !q) -> !q
  return %y : !q
}
