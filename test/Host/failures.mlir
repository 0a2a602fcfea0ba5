// Inputs that would take a graph outside its buffers stop it with a message. Most of these
// functions take their numbers from the size of an argument.

// DEFINE: %{run} = flash-run %s -O0 --seed 1 --entry

// RUN: rm -f %t.npy
// RUN: %{run} gather --shape 70000 --threads 3
// RUN: not %{run} gather --shape 200000 --threads 3 --output %t.npy 2>&1 \
// RUN:   | FileCheck %s --check-prefix=GATHER
// RUN: not test -e %t.npy
// GATHER: error: '{{.*}}failures.mlir' failed: index 70000 is out of range for axis 0 of a tensor<70000xf32>
func.func @gather(%table: tensor<70000xf32>, %like: tensor<?xf32>) -> tensor<?xf32> {
  %rows = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%like : tensor<?xf32>) {
  ^body(%unused: f32):
    %i = linalg.index 0 : index
    %row = tensor.extract %table[%i] : tensor<70000xf32>
    linalg.yield %row : f32
  } -> tensor<?xf32>
  return %rows : tensor<?xf32>
}

// RUN: not %{run} scatter --shape 3 2>&1 | FileCheck %s --check-prefix=SCATTER
// SCATTER: index -1 is out of range for axis 0 of a tensor<?xf32>, of size 3
func.func @scatter(%x: tensor<?xf32>, %value: f32) -> tensor<?xf32> {
  %index = arith.constant -1 : index
  %y = tensor.insert %value into %x[%index] : tensor<?xf32>
  return %y : tensor<?xf32>
}

// RUN: not %{run} add --shape 3 --shape 4 2>&1 | FileCheck %s --check-prefix=ADD
// ADD: shapes do not agree: axis 0 of a tensor<?xf32> has size 4, not 3
func.func @add(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  return %sum : tensor<?xf32>
}

// RUN: %{run} slice --shape 6
// RUN: not %{run} slice --shape 5 2>&1 | FileCheck %s --check-prefix=SLICE
// SLICE: a slice of 3 elements from 1 is out of range for axis 0 of a tensor<?xf32>, of size 5
func.func @slice(%x: tensor<?xf32>) -> tensor<3xf32> {
  %part = tensor.extract_slice %x[1] [3] [2] : tensor<?xf32> to tensor<3xf32>
  return %part : tensor<3xf32>
}

// RUN: %{run} square --shape 9 --shape 3 | FileCheck %s --check-prefix=SQUARE
// RUN: not %{run} square --shape 8 --shape 3 2>&1 | FileCheck %s --check-prefix=NOT-SQUARE
// SQUARE: result 0: 3x3xf32
// NOT-SQUARE: shapes do not agree: axis 0 of a tensor<?xf32> has size 8, not 9
func.func @square(%x: tensor<?xf32>, %side: tensor<?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %side, %c0 : tensor<?xf32>
  %y = tensor.expand_shape %x [[0, 1]] output_shape [%n, %n] : tensor<?xf32> into tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// RUN: not %{run} reshape --shape 8 2>&1 | FileCheck %s --check-prefix=RESHAPE
// RESHAPE: shapes do not agree: cannot reshape 8 elements into 6
func.func @reshape(%x: tensor<?xf32>) -> tensor<?x?xf32> {
  %shape = arith.constant dense<[2, 3]> : tensor<2xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// RUN: not %{run} divide --shape 0 2>&1 | FileCheck %s --check-prefix=DIVIDE
// DIVIDE: integer division by zero
func.func @divide(%x: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %c6 = arith.constant 6 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %quotient = arith.divsi %c6, %n : index
  return %quotient : index
}

// RUN: not %{run} asserts --shape 2 2>&1 | FileCheck %s --check-prefix=ASSERTS
// ASSERTS: failed: must be 100%s empty
func.func @asserts(%x: tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %empty = arith.cmpi eq, %n, %c0 : index
  cf.assert %empty, "must be 100%s empty"
  return
}

// RUN: not %{run} enormous 2>&1 | FileCheck %s --check-prefix=ENORMOUS
// ENORMOUS: failed: cannot allocate a tensor of 4000000000000000 bytes
func.func @enormous() -> tensor<1000000000000000xf32> {
  %ones = arith.constant dense<1.0> : tensor<1000000000000000xf32>
  return %ones : tensor<1000000000000000xf32>
}
