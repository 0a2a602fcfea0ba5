// RUN: flash-opt %s --flash-fuse=strict | FileCheck %s
// RUN: flash-run %s -O0 --check --entry sliced_triangle
// RUN: flash-run %s -O0 --check --entry nan_in_padded_keys

!x = tensor<?x4xf32>
!matrix = tensor<?x?xf32>
#same = affine_map<(i, j) -> (i, j)>

func.func private @scores(%q: !x, %k: !x) -> !matrix {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %length = tensor.dim %q, %c0 : !x
  %empty = tensor.empty(%length, %length) : !matrix
  %start = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
  %scores = linalg.matmul indexing_maps = [affine_map<(i, j, d) -> (i, d)>, affine_map<(i, j, d) -> (j, d)>, affine_map<(i, j, d) -> (i, j)>]
      ins(%q, %k : !x, !x) outs(%start : !matrix) -> !matrix
  return %scores : !matrix
}

// Both callers drop the second result, so it is no obstacle.
func.func private @attend(%logits: !matrix, %v: !x) -> (!x, !matrix) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %length = tensor.dim %v, %c0 : !x
  %square = tensor.empty(%length, %length) : !matrix
  %p = linalg.softmax dimension(1) ins(%logits : !matrix) outs(%square : !matrix) -> !matrix
  %empty = tensor.empty(%length) : !x
  %start = linalg.fill ins(%zero : f32) outs(%empty : !x) -> !x
  %output = linalg.matmul ins(%p, %v : !matrix, !x) outs(%start : !x) -> !x
  %unused = linalg.matmul ins(%p, %p : !matrix, !matrix) outs(%square : !matrix) -> !matrix
  %negated = linalg.negf ins(%unused : !matrix) outs(%square : !matrix) -> !matrix
  return %output, %negated : !x, !matrix
}

// A stored triangle of floats, cut to a dynamic length and applied by multiplication.
// CHECK-LABEL: @sliced_triangle
// CHECK-NOT: linalg
// CHECK: flash.attention {{.*}} mask<causal> scale(1.000000e+00) empty_rows<fill(-1.000000e+04)> :
func.func @sliced_triangle(%x: !x) -> !x {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %penalty = arith.constant 1.0e4 : f32
  %triangle = arith.constant dense<[[1.0, 0.0, 0.0, 0.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0, 0.0, 0.0],
                                    [1.0, 1.0, 1.0, 0.0, 0.0, 0.0], [1.0, 1.0, 1.0, 1.0, 0.0, 0.0],
                                    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0]]> : tensor<6x6xf32>
  %length = tensor.dim %x, %c0 : !x
  %mask = tensor.extract_slice %triangle[0, 0] [%length, %length] [1, 1] : tensor<6x6xf32> to !matrix
  %scores = call @scores(%x, %x) : (!x, !x) -> !matrix
  %logits = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%mask : !matrix) outs(%scores : !matrix) {
  ^bb0(%m: f32, %s: f32):
    %kept = arith.mulf %s, %m : f32
    %complement = arith.subf %one, %m : f32
    %term = arith.mulf %penalty, %complement : f32
    %logit = arith.subf %kept, %term : f32
    linalg.yield %logit : f32
  } -> !matrix
  %output, %weights = call @attend(%logits, %x) : (!matrix, !x) -> (!x, !matrix)
  return %output : !x
}

// The select drops the NaN. It becomes a bias, which would not, so those keys are zeroed.
// CHECK-LABEL: @nan_in_padded_keys
// CHECK: flash.attention {{.*}} mask<causal> {{.*}} bias({{.*}} : tensor<1x1x1x?xf32>)
func.func @nan_in_padded_keys(%x: !x, %padded: tensor<?xi1>) -> !x {
  %zero = arith.constant 0.0 : f32
  %nan = arith.constant 0x7FC00000 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %k = linalg.generic {indexing_maps = [affine_map<(j, d) -> (j)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%padded : tensor<?xi1>) outs(%x : !x) {
  ^bb0(%is_padding: i1, %element: f32):
    %key = arith.select %is_padding, %nan, %element : f32
    linalg.yield %key : f32
  } -> !x
  %scores = call @scores(%x, %k) : (!x, !x) -> !matrix
  %logits = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%padded : tensor<?xi1>) outs(%scores : !matrix) {
  ^bb0(%is_padding: i1, %s: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %is_past = arith.cmpi sle, %j, %i : index
    %kept = arith.select %is_padding, %lowest, %s : f32
    %term = arith.select %is_past, %zero, %lowest : f32
    %logit = arith.addf %kept, %term : f32
    linalg.yield %logit : f32
  } -> !matrix
  %output, %weights = call @attend(%logits, %x) : (!matrix, !x) -> (!x, !matrix)
  return %output : !x
}
