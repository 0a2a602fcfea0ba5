// Gradients pass through a score function, and reach the tables that it reads.
// RUN: flash-opt %s --flash-backward=functions=small,tiles -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: %python %S/../Transforms/Backward/Inputs/differences.py %t.mlir %t small 0 1 2 3
// DEFINE: %{check} = flash-run -O0 --seed 1 --check %t.mlir --entry
// RUN: %{check} small_backward
// RUN: %{check} small_backward --device reference
// RUN: %{check} tiles_backward --pipeline-options strict=true
// RUN: %{check} tiles_backward --pipeline-options 'strict=true withhold=score-function,mask-function'

// The sums do not depend on the number of threads.
// DEFINE: %{run} = flash-run -O0 --seed 1 %t.mlir --entry tiles_backward --output %t.0.npy --output %t.1.npy
// RUN: env OMP_NUM_THREADS=1 %{run} --output %t.one.npy
// RUN: env OMP_NUM_THREADS=3 %{run} --output %t.three.npy
// RUN: cmp %t.one.npy %t.three.npy

// CHECK-LABEL: @small_backward
// CHECK: flash.attention_grad {{.*}} grad_captures([0, 1] into
!q = tensor<2x4x7x8xf32>
!k = tensor<2x2x5x8xf32>
func.func @small(%q: !q, %k: !k, %table: tensor<4x11xf32>, %gain: tensor<f32>) -> !q {
  %0 = flash.attention %q, %k, %k layout<bhsd> cap(3.0)
      captures(%table, %gain : tensor<4x11xf32>, tensor<f32>) : !q, !k, !k -> !q
      functions(%s, %b, %h, %i, %j) {
    %sum = arith.addi %i, %j : index
    %term = flash.read 0[%h, %sum] : f32
    %factor = flash.read 1[] : f32
    %shifted = arith.addf %s, %term : f32
    %bent = math.tanh %shifted : f32
    %score = arith.mulf %bent, %factor : f32
    %visible = arith.cmpi ne, %i, %j : index
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !q
}

!few = tensor<2x2x150x8xf32>
!many = tensor<2x1x300x8xf32>
func.func @tiles(%q: !few, %k: !many, %table: tensor<450xf32>) -> !few {
  %0 = flash.attention %q, %k, %k layout<bhsd> captures(%table : tensor<450xf32>)
      : !few, !many, !many -> !few functions(%s, %b, %h, %i, %j) {
    %sum = arith.addi %i, %j : index
    %term = flash.read 0[%sum] : f32
    %score = arith.addf %s, %term : f32
    %twice = arith.addi %i, %i : index
    %visible = arith.cmpi sle, %j, %twice : index
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !few
}
