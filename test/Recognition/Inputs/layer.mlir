// One decoder layer as PyTorch's exporter spells it: a fused QKV projection, a repeated KV head,
// heads folded into the batch, an added causal and padding mask, and a residual.
#all = affine_map<(b, h, i, j) -> (b, h, i, j)>
#row = affine_map<(b, h, i, j) -> (b, h, i)>
#tokens = affine_map<(t, c) -> (t, c)>

func.func private @layer(%x: tensor<74x32xf32>, %weights: tensor<32x64xf32>, %valid: tensor<2x37xi1>) -> tensor<74x32xf32> {
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %minus_infinity = arith.constant 0xFF800000 : f32
  %scale = arith.constant 0.25 : f32

  %qkv_empty = tensor.empty() : tensor<74x64xf32>
  %qkv_zero = linalg.fill ins(%zero : f32) outs(%qkv_empty : tensor<74x64xf32>) -> tensor<74x64xf32>
  %qkv = linalg.matmul ins(%x, %weights : tensor<74x32xf32>, tensor<32x64xf32>) outs(%qkv_zero : tensor<74x64xf32>) -> tensor<74x64xf32>
  %heads = tensor.expand_shape %qkv [[0, 1], [2, 3]] output_shape [2, 37, 8, 8] : tensor<74x64xf32> into tensor<2x37x8x8xf32>
  %q_slice = tensor.extract_slice %heads[0, 0, 0, 0] [2, 37, 4, 8] [1, 1, 1, 1] : tensor<2x37x8x8xf32> to tensor<2x37x4x8xf32>
  %k_slice = tensor.extract_slice %heads[0, 0, 4, 0] [2, 37, 2, 8] [1, 1, 1, 1] : tensor<2x37x8x8xf32> to tensor<2x37x2x8xf32>
  %v_slice = tensor.extract_slice %heads[0, 0, 6, 0] [2, 37, 2, 8] [1, 1, 1, 1] : tensor<2x37x8x8xf32> to tensor<2x37x2x8xf32>

  %q_empty = tensor.empty() : tensor<2x4x37x8xf32>
  %q_moved = linalg.transpose ins(%q_slice : tensor<2x37x4x8xf32>) outs(%q_empty : tensor<2x4x37x8xf32>) permutation = [0, 2, 1, 3]
  %q = tensor.collapse_shape %q_moved [[0, 1], [2], [3]] : tensor<2x4x37x8xf32> into tensor<8x37x8xf32>
  %k_empty = tensor.empty() : tensor<2x2x2x8x37xf32>
  %k_repeated = linalg.generic {indexing_maps = [affine_map<(b, k, g, d, j) -> (b, j, k, d)>, affine_map<(b, k, g, d, j) -> (b, k, g, d, j)>],
                                iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]}
      ins(%k_slice : tensor<2x37x2x8xf32>) outs(%k_empty : tensor<2x2x2x8x37xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<2x2x2x8x37xf32>
  %k = tensor.collapse_shape %k_repeated [[0, 1, 2], [3], [4]] : tensor<2x2x2x8x37xf32> into tensor<8x8x37xf32>
  %v_empty = tensor.empty() : tensor<2x2x37x8xf32>
  %v_moved = linalg.transpose ins(%v_slice : tensor<2x37x2x8xf32>) outs(%v_empty : tensor<2x2x37x8xf32>) permutation = [0, 2, 1, 3]
  %v_wide = tensor.empty() : tensor<2x2x2x37x8xf32>
  %v_repeated = linalg.broadcast ins(%v_moved : tensor<2x2x37x8xf32>) outs(%v_wide : tensor<2x2x2x37x8xf32>) dimensions = [2]
  %v = tensor.collapse_shape %v_repeated [[0, 1, 2], [3], [4]] : tensor<2x2x2x37x8xf32> into tensor<8x37x8xf32>

  %folded_empty = tensor.empty() : tensor<8x37x37xf32>
  %folded_zero = linalg.fill ins(%zero : f32) outs(%folded_empty : tensor<8x37x37xf32>) -> tensor<8x37x37xf32>
  %folded = linalg.batch_matmul ins(%q, %k : tensor<8x37x8xf32>, tensor<8x8x37xf32>) outs(%folded_zero : tensor<8x37x37xf32>) -> tensor<8x37x37xf32>
  %scores = tensor.expand_shape %folded [[0, 1], [2], [3]] output_shape [2, 4, 37, 37] : tensor<8x37x37xf32> into tensor<2x4x37x37xf32>

  %mask_empty = tensor.empty() : tensor<2x37x37xf32>
  %mask = linalg.generic {indexing_maps = [affine_map<(b, i, j) -> (b, j)>, affine_map<(b, i, j) -> (b, i, j)>],
                          iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%valid : tensor<2x37xi1>) outs(%mask_empty : tensor<2x37x37xf32>) {
  ^bb0(%is_token: i1, %out: f32):
    %i = linalg.index 1 : index
    %j = linalg.index 2 : index
    %is_past = arith.cmpi sle, %j, %i : index
    %visible = arith.andi %is_past, %is_token : i1
    %term = arith.select %visible, %zero, %lowest : f32
    linalg.yield %term : f32
  } -> tensor<2x37x37xf32>
  %matrix = tensor.empty() : tensor<2x4x37x37xf32>
  %logits = linalg.generic {indexing_maps = [#all, affine_map<(b, h, i, j) -> (b, i, j)>, #all],
                            iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%scores, %mask : tensor<2x4x37x37xf32>, tensor<2x37x37xf32>) outs(%matrix : tensor<2x4x37x37xf32>) {
  ^bb0(%score: f32, %term: f32, %out: f32):
    %scaled = arith.mulf %score, %scale : f32
    %sum = arith.addf %scaled, %term : f32
    linalg.yield %sum : f32
  } -> tensor<2x4x37x37xf32>

  %rows = tensor.empty() : tensor<2x4x37xf32>
  %peak_start = linalg.fill ins(%minus_infinity : f32) outs(%rows : tensor<2x4x37xf32>) -> tensor<2x4x37xf32>
  %peaks = linalg.reduce { arith.maximumf } ins(%logits : tensor<2x4x37x37xf32>) outs(%peak_start : tensor<2x4x37xf32>) dimensions = [3]
  %exps = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%logits, %peaks : tensor<2x4x37x37xf32>, tensor<2x4x37xf32>) outs(%matrix : tensor<2x4x37x37xf32>) {
  ^bb0(%logit: f32, %peak: f32, %out: f32):
    %shifted = arith.subf %logit, %peak : f32
    %exp = math.exp %shifted : f32
    linalg.yield %exp : f32
  } -> tensor<2x4x37x37xf32>
  %sum_start = linalg.fill ins(%zero : f32) outs(%rows : tensor<2x4x37xf32>) -> tensor<2x4x37xf32>
  %sums = linalg.reduce { arith.addf } ins(%exps : tensor<2x4x37x37xf32>) outs(%sum_start : tensor<2x4x37xf32>) dimensions = [3]
  %probabilities = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%exps, %sums : tensor<2x4x37x37xf32>, tensor<2x4x37xf32>) outs(%matrix : tensor<2x4x37x37xf32>) {
  ^bb0(%exp: f32, %sum: f32, %out: f32):
    %share = arith.divf %exp, %sum : f32
    linalg.yield %share : f32
  } -> tensor<2x4x37x37xf32>

  %p = tensor.collapse_shape %probabilities [[0, 1], [2], [3]] : tensor<2x4x37x37xf32> into tensor<8x37x37xf32>
  %o_empty = tensor.empty() : tensor<8x37x8xf32>
  %o_zero = linalg.fill ins(%zero : f32) outs(%o_empty : tensor<8x37x8xf32>) -> tensor<8x37x8xf32>
  %o_folded = linalg.batch_matmul ins(%p, %v : tensor<8x37x37xf32>, tensor<8x37x8xf32>) outs(%o_zero : tensor<8x37x8xf32>) -> tensor<8x37x8xf32>
  %o = tensor.expand_shape %o_folded [[0, 1], [2], [3]] output_shape [2, 4, 37, 8] : tensor<8x37x8xf32> into tensor<2x4x37x8xf32>
  %moved_empty = tensor.empty() : tensor<2x37x4x8xf32>
  %moved = linalg.transpose ins(%o : tensor<2x4x37x8xf32>) outs(%moved_empty : tensor<2x37x4x8xf32>) permutation = [0, 2, 1, 3]
  %merged = tensor.collapse_shape %moved [[0, 1], [2, 3]] : tensor<2x37x4x8xf32> into tensor<74x32xf32>
  %result_empty = tensor.empty() : tensor<74x32xf32>
  %result = linalg.add ins(%x, %merged : tensor<74x32xf32>, tensor<74x32xf32>) outs(%result_empty : tensor<74x32xf32>) -> tensor<74x32xf32>
  return %result : tensor<74x32xf32>
}
