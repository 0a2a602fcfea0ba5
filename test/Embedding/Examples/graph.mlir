// Attention as a framework spells it, over two tokens of one head.
!x = tensor<1x2x2xf32>

func.func @main(%q: !x, %k: !x, %v: !x) -> !x {
  %zeros = arith.constant dense<0.0> : !x
  %empty = tensor.empty() : !x
  %kt = linalg.transpose ins(%k : !x) outs(%empty : !x) permutation = [0, 2, 1]
  %scores = linalg.batch_matmul ins(%q, %kt : !x, !x) outs(%zeros : !x) -> !x
  %weights = linalg.softmax dimension(2) ins(%scores : !x) outs(%empty : !x) -> !x
  %y = linalg.batch_matmul ins(%weights, %v : !x, !x) outs(%zeros : !x) -> !x
  return %y : !x
}
