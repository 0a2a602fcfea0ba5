// A short reduction for each query and key becomes part of a function. So does a gather, whose
// assertion is then made once for each distance.
// RUN: flash-opt %s --flash-fuse=strict | FileCheck %s --implicit-check-not=7x7x
// RUN: flash-run -O0 --seed 1 --check %s --shape 13

// One index is out of range, though only for a key that the mask hides.
// RUN: not flash-run -O0 %s --shape 12 2>&1 | FileCheck %s --check-prefix=RANGE
// RANGE: error: {{.*}}no such row

// CHECK: tensor.empty() : tensor<13xi1>
// CHECK: cf.assert %{{.*}}, "no such row"
// CHECK: flash.attention {{.*}} mask<causal>
// CHECK-COUNT-3: arith.mulf
// CHECK: flash.yield

#ij = affine_map<(i, j) -> (i, j)>
#pair = {
  indexing_maps = [affine_map<(i, j, c) -> (i, c)>, affine_map<(i, j, c) -> (j, c)>,
                   affine_map<(i, j, c) -> (i, j)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#each = {indexing_maps = [#ij, #ij, #ij], iterator_types = ["parallel", "parallel"]}
!x = tensor<7x32xf32>
!points = tensor<7x3xf32>
!matrix = tensor<7x7xf32>

func.func @main(%q: !x, %k: !x, %v: !x, %points: !points, %table: tensor<?xf32>) -> !x {
  %zero = arith.constant 0.0 : f32
  %minus_inf = arith.constant 0xFF800000 : f32
  %middle = arith.constant 6 : index
  %first = arith.constant 0 : index
  %rows = tensor.dim %table, %first : tensor<?xf32>
  %zeros = tensor.splat %zero : !matrix
  %scores = linalg.generic #pair ins(%q, %k : !x, !x) outs(%zeros : !matrix) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %total = arith.addf %sum, %product : f32
    linalg.yield %total : f32
  } -> !matrix
  %distances = linalg.generic #pair ins(%points, %points : !points, !points) outs(%zeros : !matrix) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %gap = arith.subf %a, %b : f32
    %square = arith.mulf %gap, %gap : f32
    %total = arith.addf %sum, %square : f32
    linalg.yield %total : f32
  } -> !matrix
  %bias = linalg.generic {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]}
      ins(%distances : !matrix) outs(%zeros : !matrix) {
  ^bb0(%distance: f32, %unused: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %ahead = arith.subi %j, %i : index
    %row = arith.addi %ahead, %middle : index
    %exists = arith.cmpi slt, %row, %rows : index
    cf.assert %exists, "no such row"
    %entry = tensor.extract %table[%row] : tensor<?xf32>
    %term = arith.subf %entry, %distance : f32
    linalg.yield %term : f32
  } -> !matrix
  %logits = linalg.generic #each ins(%scores, %bias : !matrix, !matrix) outs(%zeros : !matrix) {
  ^bb0(%s: f32, %term: f32, %unused: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %visible = arith.cmpi sle, %j, %i : index
    %sum = arith.addf %s, %term : f32
    %logit = arith.select %visible, %sum, %minus_inf : f32
    linalg.yield %logit : f32
  } -> !matrix
  %weights = linalg.softmax dimension(1) ins(%logits : !matrix) outs(%zeros : !matrix) -> !matrix
  %start = tensor.splat %zero : !x
  %y = linalg.matmul ins(%weights, %v : !matrix, !x) outs(%start : !x) -> !x
  return %y : !x
}
