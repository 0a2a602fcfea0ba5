// Each line gives an op's axis in its operands and in its results: a dimension, with [outer, inner]
// if the axis is only part of it, or `-` for an operand that all tokens share.
// RUN: flash-test-token-axes %s | FileCheck %s --match-full-lines

!x = tensor<3x10x8xf32>

// CHECK-LABEL: @reshapes
func.func @reshapes(%x: !x {flash.sequence_axis = 1}, %shape: tensor<3xi64>) {
  // CHECK-NEXT: tensor.collapse_shape: 1 -> 0[3, 1]
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : !x into tensor<30x8xf32>
  // CHECK-NEXT: tensor.collapse_shape: 0[3, 1] -> 0[3, 8]
  %flat = tensor.collapse_shape %rows [[0, 1]] : tensor<30x8xf32> into tensor<240xf32>
  // CHECK-NEXT: tensor.reshape: 0[3, 8] - -> 1[1, 2]
  %heads = tensor.reshape %flat(%shape) : (tensor<240xf32>, tensor<3xi64>) -> tensor<3x20x4xf32>
  // CHECK-NEXT: tensor.expand_shape: 0[3, 1] -> 2
  %apart = tensor.expand_shape %rows [[0, 1, 2, 3], [4]] output_shape [3, 1, 10, 1, 8]
      : tensor<30x8xf32> into tensor<3x1x10x1x8xf32>
  // The same sizes in the other order, and pairs of tokens.
  // CHECK-NEXT: tensor.expand_shape: mixes tokens
  %swapped = tensor.expand_shape %rows [[0, 1], [2]] output_shape [10, 3, 8]
      : tensor<30x8xf32> into tensor<10x3x8xf32>
  // CHECK-NEXT: tensor.reshape: mixes tokens
  %pairs = tensor.reshape %x(%shape) : (!x, tensor<3xi64>) -> tensor<3x5x16xf32>
  return
}

// An axis of length 1 returns to a dimension of its own.
// CHECK-LABEL: @one_token
// CHECK-NEXT:  tensor.collapse_shape: 1 -> 0[3, 1]
// CHECK-NEXT:  tensor.expand_shape: 0[3, 1] -> 1
func.func @one_token(%x: tensor<3x1x8xf32> {flash.sequence_axis = 1}) {
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : tensor<3x1x8xf32> into tensor<3x8xf32>
  %back = tensor.expand_shape %rows [[0, 1], [2]] output_shape [3, 1, 8]
      : tensor<3x8xf32> into tensor<3x1x8xf32>
  return
}

!any = tensor<?x?x8xf32>

// CHECK-LABEL: @dynamic
func.func @dynamic(%x: !any {flash.sequence_axis = 1}, %other: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %b = tensor.dim %x, %c0 : !any
  %s = tensor.dim %x, %c1 : !any
  // CHECK-NEXT: tensor.collapse_shape: 1 -> 0[?, 1]
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : !any into tensor<?x8xf32>
  // CHECK-NEXT: tensor.expand_shape: 0[?, 1] - - -> 1
  %back = tensor.expand_shape %rows [[0, 1], [2]] output_shape [%b, %s, 8] : tensor<?x8xf32> into !any
  // CHECK-NEXT: tensor.expand_shape: mixes tokens
  %swapped = tensor.expand_shape %rows [[0, 1], [2]] output_shape [%s, %b, 8] : tensor<?x8xf32> into !any
  // CHECK-NEXT: tensor.extract_slice: 1 - - -> 1
  %half = tensor.extract_slice %back[0, 0, 4] [%b, %s, 4] [1, 1, 1] : !any to tensor<?x?x4xf32>
  // CHECK-NEXT: tensor.extract_slice: mixes tokens
  %some = tensor.extract_slice %back[0, 0, 0] [%b, %other, 8] [1, 1, 1] : !any to !any
  return
}

!heads = tensor<?x?x2x4xf32>

// Only attention tells that its output is as long as its query. This goes backwards.
// CHECK-LABEL: @sizes_from_attention
// CHECK-NEXT:  tensor.expand_shape: 0[?, 1] - - -> 1
// CHECK-NEXT:  tensor.collapse_shape: 1 -> 0[?, 1]
// CHECK-NEXT:  flash.attention: mixes tokens
func.func @sizes_from_attention(%q: !heads) -> (!any {flash.sequence_axis = 1}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %b = tensor.dim %q, %c0 : !heads
  %s = tensor.dim %q, %c1 : !heads
  %y = flash.attention %q, %q, %q layout<bshd> : !heads, !heads, !heads -> !heads
  %rows = tensor.collapse_shape %y [[0, 1], [2, 3]] : !heads into tensor<?x8xf32>
  %z = tensor.expand_shape %rows [[0, 1], [2]] output_shape [%b, %s, 8] : tensor<?x8xf32> into !any
  return %z : !any
}

!rows = tensor<10x8xf32>

// CHECK-LABEL: @along_other_dimensions
func.func @along_other_dimensions(%x: !x {flash.sequence_axis = 1}, %out: !x, %which: i1) {
  // CHECK-NEXT: tensor.extract_slice: 1 -> 0
  %one = tensor.extract_slice %x[2, 0, 0] [1, 10, 8] [1, 1, 1] : !x to !rows
  // CHECK-NEXT: tensor.insert_slice: 0 1 -> 1
  %put = tensor.insert_slice %one into %x[0, 0, 0] [1, 10, 8] [1, 1, 1] : !rows into !x
  // CHECK-NEXT: tensor.concat: 1 1 -> 1
  %wide = tensor.concat dim(2) %x, %put : (!x, !x) -> tensor<3x10x16xf32>
  // CHECK-NEXT: linalg.softmax: 1 1 -> 1
  %soft = linalg.softmax dimension(2) ins(%x : !x) outs(%out : !x) -> !x
  // CHECK-NEXT: flash.repeat_kv: 1 -> 1
  %twice = flash.repeat_kv %x axis 2 times 2 : !x -> tensor<3x10x16xf32>
  // CHECK-NEXT: arith.select: - 1 1 -> 1
  %either = arith.select %which, %x, %soft : !x
  return
}

// CHECK-LABEL: @along_the_tokens
func.func @along_the_tokens(%x: !x {flash.sequence_axis = 1}, %out: !x) {
  // CHECK-NEXT: tensor.extract_slice: mixes tokens
  %early = tensor.extract_slice %x[0, 0, 0] [3, 9, 8] [1, 1, 1] : !x to tensor<3x9x8xf32>
  // CHECK-NEXT: tensor.insert_slice: mixes tokens
  %shifted = tensor.insert_slice %early into %x[0, 1, 0] [3, 9, 8] [1, 1, 1] : tensor<3x9x8xf32> into !x
  // CHECK-NEXT: tensor.concat: mixes tokens
  %long = tensor.concat dim(1) %x, %x : (!x, !x) -> tensor<3x20x8xf32>
  // CHECK-NEXT: linalg.softmax: mixes tokens
  %soft = linalg.softmax dimension(1) ins(%x : !x) outs(%out : !x) -> !x
  // CHECK-NEXT: flash.repeat_kv: mixes tokens
  %twice = flash.repeat_kv %x axis 1 times 2 : !x -> tensor<3x20x8xf32>
  return
}

!square = tensor<8x8xf32>

// CHECK-LABEL: @structured
func.func @structured(%x: !rows {flash.sequence_axis = 0}, %w: !square, %out: !rows,
                      %columns: tensor<8x10xf32>, %window: tensor<3x1xf32>, %log: memref<f32>) {
  // CHECK-NEXT: linalg.matmul: 0 - 0 -> 0
  %y = linalg.matmul ins(%x, %w : !rows, !square) outs(%out : !rows) -> !rows
  // CHECK-NEXT: linalg.transpose: 0 1 -> 1
  %t = linalg.transpose ins(%y : !rows) outs(%columns : tensor<8x10xf32>) permutation = [1, 0]
  // A sum over the tokens, a window of them, and a body with an effect.
  // CHECK-NEXT: linalg.matmul: mixes tokens
  %gram = linalg.matmul ins(%t, %x : tensor<8x10xf32>, !rows) outs(%w : !square) -> !square
  // CHECK-NEXT: linalg.conv_2d: mixes tokens
  %smooth = linalg.conv_2d ins(%x, %window : !rows, tensor<3x1xf32>) outs(%w : !square) -> !square
  // CHECK-NEXT: linalg.map: mixes tokens
  %logged = linalg.map ins(%x : !rows) outs(%out : !rows) (%value: f32, %unused: f32) {
    memref.store %value, %log[] : memref<f32>
    linalg.yield %value : f32
  }
  return
}
