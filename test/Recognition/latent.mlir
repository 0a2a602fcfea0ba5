// Values that are the first columns of the keys reach the runtime in the keys' own memory.
// REQUIRES: runner
// RUN: flash-opt %s --flash-fuse=strict --flash-report='target=sm_80 output=-' -o %t.mlir | FileCheck %s
// RUN: flash-opt %t.mlir --flash-host-tensors --flash-add-destinations --flash-host-bufferize \
// RUN:   | FileCheck %s --check-prefix=VIEW --implicit-check-not=memref.copy --implicit-check-not=linalg
// RUN: flash-run -O0 --seed 1 %s --check
// RUN: %if cuda %{ flash-sim --stats-json %t.json -- flash-run -O0 --seed 1 %s --device cuda --check %}
// RUN: %if cuda %{ FileCheck %s --check-prefix=CARD < %t.json %}
// CHECK: cuda_latent
// VIEW: memref.subview %arg1
// VIEW: flash.attention
// CARD: "latent_16"

!q = tensor<2x16x576xf16>
!k = tensor<2x40x576xf16>
!v = tensor<2x40x512xf16>
!s = tensor<2x16x40xf16>
!y = tensor<2x16x512xf16>
func.func @main(%q: !q, %cache: !k) -> !y {
  %no_scores = arith.constant dense<0.0> : !s
  %no_output = arith.constant dense<0.0> : !y
  %scale = arith.constant dense<0.04> : !s
  %empty = tensor.empty() : tensor<2x576x40xf16>
  %kt = linalg.transpose ins(%cache : !k) outs(%empty : tensor<2x576x40xf16>) permutation = [0, 2, 1]
  %dots = linalg.batch_matmul ins(%q, %kt : !q, tensor<2x576x40xf16>) outs(%no_scores : !s) -> !s
  %s = arith.mulf %dots, %scale : !s
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%no_scores : !s) -> !s
  %v = tensor.extract_slice %cache[0, 0, 0] [2, 40, 512] [1, 1, 1] : !k to !v
  %y = linalg.batch_matmul ins(%p, %v : !s, !v) outs(%no_output : !y) -> !y
  return %y : !y
}
