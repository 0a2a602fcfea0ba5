// A layer as exporters write it, with the batch merged into the tokens around each product. Every
// token's query is scaled by its position. It is kept from being inlined, so that a call passes slices.
!x = tensor<2x10x16xf32>
!flat = tensor<20x16xf32>
!w = tensor<16x16xf32>
!heads = tensor<2x10x4x4xf32>
func.func @layer(%x: !x {flash.sequence_axis = 1}, %w: !w) -> (!x {flash.sequence_axis = 1})
    attributes {no_inline} {
  %zero = arith.constant dense<0.0> : !flat
  %flat = tensor.collapse_shape %x [[0, 1], [2]] : !x into !flat
  %product = linalg.matmul ins(%flat, %w : !flat, !w) outs(%zero : !flat) -> !flat
  %k = tensor.expand_shape %product [[0, 1], [2, 3]] output_shape [2, 10, 4, 4] : !flat into !heads
  %q = linalg.generic {indexing_maps = [affine_map<(b, s, h, d) -> (b, s, h, d)>],
                       iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      outs(%k : !heads) {
  ^body(%element: f32):
    %position = linalg.index 1 : index
    %integer = arith.index_cast %position : index to i32
    %factor = arith.sitofp %integer : i32 to f32
    %scaled = arith.mulf %element, %factor : f32
    linalg.yield %scaled : f32
  } -> !heads
  %out = flash.attention %q, %k, %k layout<bshd> mask<causal> scale(0.005)
      : !heads, !heads, !heads -> !heads
  %merged = tensor.collapse_shape %out [[0, 1], [2, 3]] : !heads into !flat
  %sum = linalg.matmul ins(%merged, %w : !flat, !w) outs(%flat : !flat) -> !flat
  %y = tensor.expand_shape %sum [[0, 1], [2]] output_shape [2, 10, 16] : !flat into !x
  return %y : !x
}
