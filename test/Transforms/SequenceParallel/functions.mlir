// Each rank's functions see the numbers that its heads had, and the ranks add up a table's gradient.
// REQUIRES: mpi
// RUN: flash-opt %s --flash-backward=functions=main -o %t.mlir
// RUN: %python %S/Inputs/compare.py %t 1 2,3 %t.mlir --seed 1 --entry main -- %mpirun
// RUN: %python %S/Inputs/compare.py %t 3 2,3 %t.mlir --seed 1 --entry main_backward -- %mpirun
!q = tensor<2x12x4x8xf32>
!k = tensor<2x12x2x8xf32>
func.func @main(%q: !q, %k: !k, %table: tensor<4x23xf32>) -> !q {
  %0 = flash.attention %q, %k, %k layout<bshd> captures(%table : tensor<4x23xf32>)
      : !q, !k, !k -> !q functions(%s, %b, %h, %i, %j) {
    %sum = arith.addi %i, %j : index
    %term = flash.read 0[%h, %sum] : f32
    %score = arith.mulf %s, %term : f32
    %visible = arith.cmpi ne, %j, %h : index
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !q
}
