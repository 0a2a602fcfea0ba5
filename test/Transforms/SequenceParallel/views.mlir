// Views that keep the tokens in order stay on the slice, and give what they give on one rank.
// REQUIRES: mpi
// RUN: flash-opt %s --flash-sequence-parallel=ranks=2 | FileCheck %s --implicit-check-not=shard.all_gather
// DEFINE: %{compare} = %python %S/Inputs/compare.py %t 1
// RUN: %{compare} 2,3 %s --seed 1 --entry static -- %mpirun
// RUN: %{compare} 3 %s --seed 1 --entry dynamic_batch --shape 3x7x8 -- %mpirun
// RUN: %mpirun -n 2 flash-run -O0 %s --seed 1 --entry dynamic_batch --shape 0x7x8 --check

!x = tensor<7x3x8xf32>
!rows = tensor<21x8xf32>
!heads = tensor<7x3x2x4xf32>
#rows = affine_map<(t, c) -> (t, c)>

// Rows are numbered s * B + b, and the op reads that number under an assertion of its own.
// CHECK-LABEL: @static
// CHECK:       tensor.reshape {{.*}} -> tensor<12x8xf32>
// CHECK:       tensor.insert_slice {{.*}} : tensor<4x3x4xf32> into tensor<4x3x2x4xf32>
func.func @static(%x: !x {flash.sequence_axis = 0}, %part: tensor<7x3x4xf32>)
    -> (!rows) attributes {no_inline} {
  %shape = arith.constant dense<[21, 8]> : tensor<2xi64>
  %rows = tensor.reshape %x(%shape) : (!x, tensor<2xi64>) -> !rows
  %scaled = linalg.generic {indexing_maps = [#rows], iterator_types = ["parallel", "parallel"]}
      outs(%rows : !rows) {
  ^bb0(%value: f32):
    %row = linalg.index 0 : index
    %int = arith.index_cast %row : index to i32
    %float = arith.sitofp %int : i32 to f32
    %isLater = arith.cmpf ogt, %float, %value : f32
    scf.if %isLater {
      %count = arith.constant 21 : i32
      %isRow = arith.cmpi slt, %int, %count : i32
      cf.assert %isRow, "no such row"
    }
    %wave = math.cos %float : f32
    %product = arith.mulf %value, %wave : f32
    linalg.yield %product : f32
  } -> !rows
  %k = tensor.expand_shape %scaled [[0, 1], [2, 3]] output_shape [7, 3, 2, 4] : !rows into !heads
  %q = tensor.insert_slice %part into %k[0, 0, 1, 0] [7, 3, 1, 4] [1, 1, 1, 1]
      : tensor<7x3x4xf32> into !heads
  %y = flash.attention %q, %k, %k layout<sbhd> mask<causal> : !heads, !heads, !heads -> !heads
  // Only the result, which is whole, is gathered.
  // CHECK:       shard.all_gather {{.*}} : tensor<12x8xf32> -> tensor<24x8xf32>
  %z = tensor.collapse_shape %y [[0, 1], [2, 3]] : !heads into !rows
  return %z : !rows
}

!batch = tensor<?x7x8xf32>
!flat = tensor<?x8xf32>
!split = tensor<?x7x2x4xf32>

// CHECK-LABEL: @dynamic_batch
// CHECK-COUNT-2: linalg.matmul
func.func @dynamic_batch(%x: !batch {flash.sequence_axis = 1}, %w: tensor<8x8xf32>)
    -> (!batch {flash.sequence_axis = 1}) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %size = tensor.dim %x, %c0 : !batch
  %flat = tensor.collapse_shape %x [[0, 1], [2]] : !batch into !flat
  %tokens = tensor.dim %flat, %c0 : !flat
  %empty = tensor.empty(%tokens) : !flat
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !flat) -> !flat
  %product = linalg.matmul ins(%flat, %w : !flat, tensor<8x8xf32>) outs(%zeros : !flat) -> !flat
  %q = tensor.expand_shape %product [[0, 1], [2, 3]] output_shape [%size, 7, 2, 4] : !flat into !split
  %y = flash.attention %q, %q, %q layout<bshd> mask<causal> scale(0.05) : !split, !split, !split -> !split
  %merged = tensor.collapse_shape %y [[0, 1], [2, 3]] : !split into !flat
  %sum = linalg.matmul ins(%merged, %w : !flat, tensor<8x8xf32>) outs(%flat : !flat) -> !flat
  %z = tensor.expand_shape %sum [[0, 1], [2]] output_shape [%size, 7, 8] : !flat into !batch
  return %z : !batch
}
