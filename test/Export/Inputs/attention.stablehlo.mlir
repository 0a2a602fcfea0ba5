// Causal attention in the form that JAX lowers it to.
!x = tensor<2x6x8xf32>
!s = tensor<2x6x6xf32>
!row = tensor<2x6xf32>
module @jit_attend {
  func.func public @main(%q: !x, %k: !x, %v: !x) -> (!x {jax.result_info = "result"}) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %scores = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (!x, !x) -> !s
    %masked = call @hide(%scores, %lowest) : (!s, tensor<f32>) -> !s
    %max = stablehlo.reduce(%masked init: %lowest) applies stablehlo.maximum across dimensions = [2] : (!s, tensor<f32>) -> !row
    %maxes = stablehlo.broadcast_in_dim %max, dims = [0, 1] : (!row) -> !s
    %shifted = stablehlo.subtract %masked, %maxes : !s
    %exp = stablehlo.exponential %shifted : !s
    %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [2] : (!s, tensor<f32>) -> !row
    %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (!row) -> !s
    %p = stablehlo.divide %exp, %sums : !s
    %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (!s, !x) -> !x
    %y = chlo.erf %o : !x -> !x
    return %y : !x
  }
  func.func private @hide(%scores: !s, %value: tensor<f32>) -> !s {
    %i = stablehlo.iota dim = 1 : tensor<2x6x6xi32>
    %j = stablehlo.iota dim = 2 : tensor<2x6x6xi32>
    %visible = stablehlo.compare GE, %i, %j, SIGNED : (tensor<2x6x6xi32>, tensor<2x6x6xi32>) -> tensor<2x6x6xi1>
    %values = stablehlo.broadcast_in_dim %value, dims = [] : (tensor<f32>) -> !s
    %masked = stablehlo.select %visible, %scores, %values : tensor<2x6x6xi1>, !s
    return %masked : !s
  }
}
