// After tokens are packed, the functions still see their old positions.
// RUN: flash-opt %s --flash-unpad=padded-rows=zero | FileCheck %s
// RUN: flash-run -O0 --seed 2 --check %s --pipeline-options=padded-rows=zero
// CHECK: flash.varlen_attention {{.*}} captures(
!x = tensor<3x9x2x4xf32>
func.func @main(%x: !x, %valid: tensor<3x9xi1>, %table: tensor<3x17xf32>) -> !x {
  %0 = flash.attention %x, %x, %x layout<bshd> query_valid(%valid : tensor<3x9xi1>)
      key_valid(%valid : tensor<3x9xi1>) captures(%table : tensor<3x17xf32>) : !x, !x, !x -> !x
      functions(%s, %b, %h, %i, %j) {
    %sum = arith.addi %i, %j : index
    %term = flash.read 0[%b, %sum] : f32
    %score = arith.mulf %s, %term : f32
    %five = arith.constant 5 : index
    %visible = arith.cmpi ne, %sum, %five : index
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !x
}
