// Attention written in TOSA is fused, and gives the right values.

// RUN: flash-opt %s --flash-pipeline=lower=false | FileCheck %s --implicit-check-not=math.exp
// CHECK: flash.attention

// RUN: rm -rf %t && mkdir -p %t
// RUN: %python -B %S/Inputs/check_tosa.py %s %t

!queries = tensor<2x5x4xf32>
!keys = tensor<2x7x4xf32>
!scores = tensor<2x5x7xf32>
!rows = tensor<2x5x1xf32>

func.func @main(%q: !queries, %k: !keys, %v: !keys) -> !queries {
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %shift = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %scale = "tosa.const"() {values = dense<0.5> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %turned = tosa.transpose %k {perms = array<i32: 0, 2, 1>} : (!keys) -> tensor<2x4x7xf32>
  %products = tosa.matmul %q, %turned, %zero, %zero
      : (!queries, tensor<2x4x7xf32>, tensor<1xf32>, tensor<1xf32>) -> !scores
  %scores = tosa.mul %products, %scale, %shift : (!scores, tensor<1x1x1xf32>, tensor<1xi8>) -> !scores
  %peak = tosa.reduce_max %scores {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %scores, %peak : (!scores, !rows) -> !scores
  %exp = tosa.exp %shifted : (!scores) -> !scores
  %mass = tosa.reduce_sum %exp {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %mass : (!rows) -> !rows
  %weights = tosa.mul %exp, %inverse, %shift : (!scores, !rows, tensor<1xi8>) -> !scores
  %out = tosa.matmul %weights, %v, %zero, %zero
      : (!scores, !keys, tensor<1xf32>, tensor<1xf32>) -> !queries
  return %out : !queries
}
