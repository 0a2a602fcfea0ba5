module @jit_control_flow attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1x5x2x8xf32>, %arg1: tensor<4xi32>) -> (tensor<1x5x2x8xf32> {jax.result_info = "result[0]"}, tensor<4xf32> {jax.result_info = "result[1]"}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1:4 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %c, %iterArg_1 = %arg0, %iterArg_2 = %0) : tensor<4xi32>, tensor<i32>, tensor<1x5x2x8xf32>, tensor<4xf32>
    cond {
      %c_3 = stablehlo.constant dense<4> : tensor<i32>
      %2 = stablehlo.compare LT, %iterArg_0, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %2 : tensor<i1>
    } do {
      %2 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_0) : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
      %3:2 = func.call @closed_call(%iterArg_1, %2) : (tensor<1x5x2x8xf32>, tensor<i32>) -> (tensor<1x5x2x8xf32>, tensor<f32>)
      %4 = func.call @dynamic_update_index_in_dim(%iterArg_2, %3#1, %iterArg_0) : (tensor<4xf32>, tensor<f32>, tensor<i32>) -> tensor<4xf32>
      %c_3 = stablehlo.constant dense<1> : tensor<i32>
      %5 = stablehlo.add %iterArg_0, %c_3 : tensor<i32>
      stablehlo.return %iterArg, %5, %3#0, %4 : tensor<4xi32>, tensor<i32>, tensor<1x5x2x8xf32>, tensor<4xf32>
    }
    return %1#2, %1#3 : tensor<1x5x2x8xf32>, tensor<4xf32>
  }
  func.func private @dynamic_index_in_dim(%arg0: tensor<4xi32>, %arg1: tensor<i32>) -> tensor<i32> {
    %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<4xi32>, tensor<i32>) -> tensor<1xi32>
    %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
    return %1 : tensor<i32>
  }
  func.func private @closed_call(%arg0: tensor<1x5x2x8xf32>, %arg1: tensor<i32>) -> (tensor<1x5x2x8xf32>, tensor<f32>) {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<2> : tensor<i32>
    %0 = stablehlo.clamp %c, %arg1, %c_0 : tensor<i32>
    %1 = "stablehlo.case"(%0) ({
      %3 = stablehlo.sine %arg0 : tensor<1x5x2x8xf32>
      stablehlo.return %3 : tensor<1x5x2x8xf32>
    }, {
      %3 = stablehlo.reshape %arg0 : (tensor<1x5x2x8xf32>) -> tensor<1x5x2x1x8xf32>
      %4 = stablehlo.dot_general %3, %arg0, batching_dims = [0, 2] x [0, 2], contracting_dims = [4] x [3], precision = [DEFAULT, DEFAULT] : (tensor<1x5x2x1x8xf32>, tensor<1x5x2x8xf32>) -> tensor<1x2x5x1x5xf32>
      %cst_1 = stablehlo.constant dense<0.353553385> : tensor<f32>
      %5 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<1x2x5x1x5xf32>
      %6 = stablehlo.multiply %4, %5 : tensor<1x2x5x1x5xf32>
      %cst_2 = stablehlo.constant dense<0xFF800000> : tensor<f32>
      %7 = stablehlo.reduce(%6 init: %cst_2) applies stablehlo.maximum across dimensions = [4] : (tensor<1x2x5x1x5xf32>, tensor<f32>) -> tensor<1x2x5x1xf32>
      %cst_3 = stablehlo.constant dense<0xFF800000> : tensor<f32>
      %8 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<1x2x5x1xf32>
      %9 = stablehlo.maximum %8, %7 : tensor<1x2x5x1xf32>
      %10 = stablehlo.transpose %9, dims = [3, 0, 1, 2] : (tensor<1x2x5x1xf32>) -> tensor<1x1x2x5xf32>
      %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1, 2, 3] : (tensor<1x1x2x5xf32>) -> tensor<1x1x2x5x1xf32>
      %12 = stablehlo.transpose %6, dims = [3, 0, 1, 2, 4] : (tensor<1x2x5x1x5xf32>) -> tensor<1x1x2x5x5xf32>
      %13 = stablehlo.broadcast_in_dim %11, dims = [0, 1, 2, 3, 4] : (tensor<1x1x2x5x1xf32>) -> tensor<1x1x2x5x5xf32>
      %14 = stablehlo.subtract %12, %13 : tensor<1x1x2x5x5xf32>
      %15 = stablehlo.exponential %14 : tensor<1x1x2x5x5xf32>
      %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %16 = stablehlo.reduce(%15 init: %cst_4) applies stablehlo.add across dimensions = [4] : (tensor<1x1x2x5x5xf32>, tensor<f32>) -> tensor<1x1x2x5xf32>
      %17 = stablehlo.broadcast_in_dim %16, dims = [0, 1, 2, 3] : (tensor<1x1x2x5xf32>) -> tensor<1x1x2x5x1xf32>
      %18 = stablehlo.broadcast_in_dim %17, dims = [0, 1, 2, 3, 4] : (tensor<1x1x2x5x1xf32>) -> tensor<1x1x2x5x5xf32>
      %19 = stablehlo.divide %15, %18 : tensor<1x1x2x5x5xf32>
      %20 = stablehlo.dot_general %arg0, %19, batching_dims = [0, 2] x [1, 2], contracting_dims = [1] x [4], precision = [DEFAULT, DEFAULT] : (tensor<1x5x2x8xf32>, tensor<1x1x2x5x5xf32>) -> tensor<1x2x8x1x5xf32>
      %21 = stablehlo.transpose %20, dims = [3, 0, 4, 1, 2] : (tensor<1x2x8x1x5xf32>) -> tensor<1x1x5x2x8xf32>
      %22 = stablehlo.transpose %21, dims = [1, 2, 3, 0, 4] : (tensor<1x1x5x2x8xf32>) -> tensor<1x5x2x1x8xf32>
      %23 = stablehlo.reshape %22 : (tensor<1x5x2x1x8xf32>) -> tensor<1x5x2x8xf32>
      stablehlo.return %23 : tensor<1x5x2x8xf32>
    }, {
      %3 = stablehlo.negate %arg0 : tensor<1x5x2x8xf32>
      stablehlo.return %3 : tensor<1x5x2x8xf32>
    }) : (tensor<i32>) -> tensor<1x5x2x8xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.add across dimensions = [0, 1, 2, 3] : (tensor<1x5x2x8xf32>, tensor<f32>) -> tensor<f32>
    return %1, %2 : tensor<1x5x2x8xf32>, tensor<f32>
  }
  func.func private @dynamic_update_index_in_dim(%arg0: tensor<4xf32>, %arg1: tensor<f32>, %arg2: tensor<i32>) -> tensor<4xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2 : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
    return %1 : tensor<4xf32>
  }
}
