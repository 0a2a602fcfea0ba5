// Upstream's ops on tensors, beyond plain linalg.

// DEFINE: %{run} = flash-run %s --print --entry

// RUN: %{run} tosa | FileCheck %s --check-prefix=TOSA
// TOSA:      result 0: 2x2xf32
// TOSA-NEXT: [17, 30],
// TOSA-NEXT: [25, 42]
func.func @tosa() -> tensor<2x2xf32> {
  %a = "tosa.const"() {values = dense<[[[1.0, 2.0], [3.0, 4.0]]]> : tensor<1x2x2xf32>} : () -> tensor<1x2x2xf32>
  %bias = "tosa.const"() {values = dense<[[[10.0, 20.0]]]> : tensor<1x1x2xf32>} : () -> tensor<1x1x2xf32>
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %square = tosa.matmul %a, %a, %zero, %zero
      : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  %sum = tosa.add %square, %bias : (tensor<1x2x2xf32>, tensor<1x1x2xf32>) -> tensor<1x2x2xf32>
  %shape = tosa.const_shape {values = dense<2> : tensor<2xindex>} : () -> !tosa.shape<2>
  %flat = tosa.reshape %sum, %shape : (tensor<1x2x2xf32>, !tosa.shape<2>) -> tensor<2x2xf32>
  return %flat : tensor<2x2xf32>
}

// RUN: %{run} layout | FileCheck %s --check-prefix=LAYOUT
// LAYOUT:      result 0: 3x3xi32
// LAYOUT-NEXT: [9, 1, 2],
// LAYOUT-NEXT: [9, 3, 4],
// LAYOUT-NEXT: [0, 1, 2]
// LAYOUT-NEXT: result 1: 4xi32
// LAYOUT-NEXT: [3, 4, 1, 2]
// LAYOUT-NEXT: result 2: 2xi32
// LAYOUT-NEXT: [4, 3]
func.func @layout() -> (tensor<3x3xi32>, tensor<4xi32>, tensor<2xi32>) {
  %x = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %nine = arith.constant 9 : i32
  %padded = tensor.pad %x low[0, 1] high[0, 0] {
  ^body(%i: index, %j: index):
    tensor.yield %nine : i32
  } : tensor<2x2xi32> to tensor<2x3xi32>
  %counting = tensor.generate {
  ^body(%i: index, %j: index):
    %number = arith.index_cast %j : index to i32
    tensor.yield %number : i32
  } : tensor<1x3xi32>
  %joined = tensor.concat dim(0) %padded, %counting
      : (tensor<2x3xi32>, tensor<1x3xi32>) -> tensor<3x3xi32>

  %four = tensor.empty() : tensor<4xi32>
  %rolled = linalg.generic {
      indexing_maps = [affine_map<(i) -> (1 - i floordiv 2, i mod 2)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<2x2xi32>) outs(%four : tensor<4xi32>) {
  ^body(%in: i32, %unused: i32):
    linalg.yield %in : i32
  } -> tensor<4xi32>

  %two = tensor.empty() : tensor<2xi32>
  %reversed = linalg.generic {
      indexing_maps = [affine_map<(i) -> (1, 1 - i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<2x2xi32>) outs(%two : tensor<2xi32>) {
  ^body(%in: i32, %unused: i32):
    linalg.yield %in : i32
  } -> tensor<2xi32>
  return %joined, %rolled, %reversed : tensor<3x3xi32>, tensor<4xi32>, tensor<2xi32>
}

// RUN: %{run} softmax | FileCheck %s --check-prefix=SOFTMAX
// SOFTMAX:      result 0: 1x3xbf16
// SOFTMAX-NEXT: [0.5, 0, 0.5]
func.func @softmax() -> tensor<1x3xbf16> {
  %x = arith.constant dense<[[3.0, 0xFF80, 3.0]]> : tensor<1x3xbf16>
  %y = linalg.softmax dimension(1) ins(%x : tensor<1x3xbf16>) outs(%x : tensor<1x3xbf16>)
      -> tensor<1x3xbf16>
  return %y : tensor<1x3xbf16>
}

// A scan in a loop, and results that share a buffer.
// RUN: %{run} scan | FileCheck %s --check-prefix=SCAN
// SCAN:      result 0: 4xi64
// SCAN-NEXT: [1, 1, 2, 3]
// SCAN-NEXT: result 1: 2x2xi64
// SCAN-NEXT: [1, 1],
// SCAN-NEXT: [2, 3]
// SCAN-NEXT: result 2: i64
// SCAN-NEXT: 3
func.func @scan() -> (tensor<4xi64>, tensor<2x2xi64>, i64) {
  %mask = arith.constant dense<[true, false, true, true]> : tensor<4xi1>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0 : i64
  %empty = tensor.empty() : tensor<4xi64>
  %sums, %total = scf.for %i = %c0 to %c4 step %c1 iter_args(%into = %empty, %sum = %zero)
      -> (tensor<4xi64>, i64) {
    %bit = tensor.extract %mask[%i] : tensor<4xi1>
    %number = arith.extui %bit : i1 to i64
    %next = arith.addi %sum, %number : i64
    %written = tensor.insert %next into %into[%i] : tensor<4xi64>
    scf.yield %written, %next : tensor<4xi64>, i64
  }
  %square = tensor.expand_shape %sums [[0, 1]] output_shape [2, 2] : tensor<4xi64> into tensor<2x2xi64>
  return %sums, %square, %total : tensor<4xi64>, tensor<2x2xi64>, i64
}

// --check runs twice on the same arrays, so it would see a write to an argument.
// RUN: flash-run %s --entry accumulates --seed 1 --check --tolerance 0
func.func @accumulates(%a: tensor<3x3xf32>, %sum: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %result = linalg.matmul ins(%a, %a : tensor<3x3xf32>, tensor<3x3xf32>)
      outs(%sum : tensor<3x3xf32>) -> tensor<3x3xf32>
  return %result : tensor<3x3xf32>
}

// StableHLO's lowering keeps unsigned types in the signature.
// RUN: %{run} unsigned | FileCheck %s --check-prefix=UNSIGNED
// UNSIGNED:      result 0: 2xui8
// UNSIGNED-NEXT: [200, 4]
func.func @unsigned() -> tensor<2xui8> {
  %x = arith.constant dense<[100, -126]> : tensor<2xi8>
  %twice = arith.addi %x, %x : tensor<2xi8>
  %y = builtin.unrealized_conversion_cast %twice : tensor<2xi8> to tensor<2xui8>
  return %y : tensor<2xui8>
}
