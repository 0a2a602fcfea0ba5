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

// RUN: not %{run} divide_affine --shape 0 2>&1 | FileCheck %s --check-prefix=DIVIDE
func.func @divide_affine(%x: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %c6 = arith.constant 6 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %y = affine.apply affine_map<()[a, b] -> (a floordiv b)>()[%c6, %n]
  return %y : index
}

// RUN: not %{run} divide_index --shape 0 2>&1 | FileCheck %s --check-prefix=DIVIDE
func.func @divide_index(%x: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %c6 = arith.constant 6 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %y = index.remu %c6, %n
  return %y : index
}

// RUN: not %{run} reciprocal --shape 0 2>&1 | FileCheck %s --check-prefix=DIVIDE
func.func @reciprocal(%x: tensor<?xf32>) -> i64 {
  %c0 = arith.constant 0 : index
  %power = arith.constant -1 : i64
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %base = arith.index_cast %n : index to i64
  %y = math.ipowi %base, %power : i64
  return %y : i64
}

// RUN: %{run} load_affine --shape 4
// RUN: not %{run} load_affine --shape 3 2>&1 | FileCheck %s --check-prefix=LOAD
// LOAD: index 3 is out of range for axis 0 of a tensor<?xf32>, of size 3
func.func @load_affine(%x: tensor<?xf32>) -> f32 {
  %buffer = bufferization.to_buffer %x read_only : tensor<?xf32> to memref<?xf32>
  %y = affine.load %buffer[3] : memref<?xf32>
  return %y : f32
}

// An index may be furthest out at its first step, at a corner, or in the middle.
// RUN: %{run} flip --shape 8
// RUN: not %{run} flip --shape 7 2>&1 | FileCheck %s --check-prefix=SEVEN
// SEVEN: index 7 is out of range for axis 0 of a tensor<?xf32>, of size 7
func.func @flip(%x: tensor<?xf32>) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<?xf32>) outs(%empty : tensor<8xf32>) {
  ^body(%in: f32, %unused: f32):
    linalg.yield %in : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// RUN: %{run} wrap --shape 8
// RUN: not %{run} wrap --shape 7 2>&1 | FileCheck %s --check-prefix=SEVEN
func.func @wrap(%x: tensor<?xf32>) -> tensor<10xf32> {
  %empty = tensor.empty() : tensor<10xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i mod 8)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<?xf32>) outs(%empty : tensor<10xf32>) {
  ^body(%in: f32, %unused: f32):
    linalg.yield %in : f32
  } -> tensor<10xf32>
  return %y : tensor<10xf32>
}

// RUN: not %{run} distance --shape 8 2>&1 | FileCheck %s --check-prefix=DISTANCE
// DISTANCE: index -3 is out of range for axis 0 of a tensor<?xf32>, of size 8
func.func @distance(%x: tensor<?xf32>) -> tensor<4x4xf32> {
  %empty = tensor.empty() : tensor<4x4xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i - j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%x : tensor<?xf32>) outs(%empty : tensor<4x4xf32>) {
  ^body(%in: f32, %unused: f32):
    linalg.yield %in : f32
  } -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// RUN: %{run} concat --shape 2x3 --shape 1x3
// RUN: not %{run} concat --shape 2x3 --shape 2x2 2>&1 | FileCheck %s --check-prefix=CONCAT
// CONCAT: shapes do not agree: the operands of a tensor.concat differ in axis 1
func.func @concat(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = tensor.concat dim(0) %a, %b : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// RUN: not %{run} concat_static --shape 2x2 2>&1 | FileCheck %s --check-prefix=CONCAT-STATIC
// CONCAT-STATIC: shapes do not agree
func.func @concat_static(%a: tensor<2x3xf32>, %b: tensor<?x?xf32>) -> tensor<?x3xf32> {
  %y = tensor.concat dim(0) %a, %b : (tensor<2x3xf32>, tensor<?x?xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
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

// These counts of bytes wrap to zero.
// RUN: not %{run} wraps --output %t.npy 2>&1 | FileCheck %s --check-prefix=WRAPS
// WRAPS: failed: a tensor<4294967296x4294967296xf32> is too large: it takes 2^63 bytes or more
func.func @wraps() -> tensor<4294967296x4294967296xf32> {
  %ones = arith.constant dense<1.0> : tensor<4294967296x4294967296xf32>
  return %ones : tensor<4294967296x4294967296xf32>
}

// RUN: %{run} wraps_dynamic --shape 0
// RUN: not %{run} wraps_dynamic --shape 4 2>&1 | FileCheck %s --check-prefix=WRAPS-DYNAMIC
// WRAPS-DYNAMIC: a tensor<?x?xf32> is too large with the dynamic sizes 4294967296, 4294967296
func.func @wraps_dynamic(%x: tensor<?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %factor = arith.constant 1073741824 : index
  %one = arith.constant 1.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %side = arith.muli %n, %factor : index
  %ones = tensor.splat %one[%side, %side] : tensor<?x?xf32>
  return %ones : tensor<?x?xf32>
}

// RUN: not %{run} wraps_reshaped --shape 0 2>&1 | FileCheck %s --check-prefix=WRAPS-DYNAMIC
func.func @wraps_reshaped(%x: tensor<?xf32>) -> tensor<?x?xf32> {
  %shape = arith.constant dense<4294967296> : tensor<2xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
