module @jit__lambda attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<2x6x4x8xf32>, %arg1: tensor<2x6x2x8xf32>, %arg2: tensor<2x6x2x8xf32>, %arg3: tensor<2xi32>) -> (tensor<2x6x4x8xf32> {jax.result_info = "result[0]"}, tensor<2x6x2x8xf32> {jax.result_info = "result[1]"}, tensor<2x6x2x8xf32> {jax.result_info = "result[2]"}) {
    %c = stablehlo.constant dense<3> : tensor<i32>
    %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %1 = stablehlo.add %arg3, %0 : tensor<2xi32>
    %2 = stablehlo.reshape %arg0 : (tensor<2x6x4x8xf32>) -> tensor<2x6x2x2x8xf32>
    %3 = stablehlo.dot_general %2, %arg1, batching_dims = [0, 2] x [0, 2], contracting_dims = [4] x [3], precision = [DEFAULT, DEFAULT] : (tensor<2x6x2x2x8xf32>, tensor<2x6x2x8xf32>) -> tensor<2x2x6x2x6xf32>
    %cst = stablehlo.constant dense<0.353553385> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<2x2x6x2x6xf32>
    %5 = stablehlo.multiply %3, %4 : tensor<2x2x6x2x6xf32>
    %c_0 = stablehlo.constant dense<true> : tensor<i1>
    %6 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i1>) -> tensor<2x2x6x6xi1>
    %c_1 = stablehlo.constant dense<true> : tensor<i1>
    %7 = stablehlo.broadcast_in_dim %c_1, dims = [] : (tensor<i1>) -> tensor<6x6xi1>
    %8 = call @tril(%7) : (tensor<6x6xi1>) -> tensor<6x6xi1>
    %9 = stablehlo.broadcast_in_dim %8, dims = [2, 3] : (tensor<6x6xi1>) -> tensor<1x1x6x6xi1>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1, 2, 3] : (tensor<1x1x6x6xi1>) -> tensor<2x2x6x6xi1>
    %11 = stablehlo.and %6, %10 : tensor<2x2x6x6xi1>
    %12 = stablehlo.iota dim = 0 : tensor<6xi32>
    %13 = stablehlo.broadcast_in_dim %12, dims = [2] : (tensor<6xi32>) -> tensor<1x1x6xi32>
    %14 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<2xi32>) -> tensor<2x1x1xi32>
    %15 = stablehlo.broadcast_in_dim %13, dims = [0, 1, 2] : (tensor<1x1x6xi32>) -> tensor<2x1x6xi32>
    %16 = stablehlo.broadcast_in_dim %14, dims = [0, 1, 2] : (tensor<2x1x1xi32>) -> tensor<2x1x6xi32>
    %17 = stablehlo.compare LT, %15, %16, SIGNED : (tensor<2x1x6xi32>, tensor<2x1x6xi32>) -> tensor<2x1x6xi1>
    %c_2 = stablehlo.constant dense<true> : tensor<i1>
    %18 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i1>) -> tensor<2x1x6xi1>
    %19 = stablehlo.and %18, %17 : tensor<2x1x6xi1>
    %20 = stablehlo.broadcast_in_dim %19, dims = [0, 2, 3] : (tensor<2x1x6xi1>) -> tensor<2x1x1x6xi1>
    %21 = stablehlo.broadcast_in_dim %20, dims = [0, 1, 2, 3] : (tensor<2x1x1x6xi1>) -> tensor<2x2x6x6xi1>
    %22 = stablehlo.and %11, %21 : tensor<2x2x6x6xi1>
    %cst_3 = stablehlo.constant dense<-2.38197633E+38> : tensor<f32>
    %23:2 = call @_where(%22, %5, %cst_3) : (tensor<2x2x6x6xi1>, tensor<2x2x6x2x6xf32>, tensor<f32>) -> (tensor<2x2x2x6x6xf32>, tensor<2x2x2x6x6xi1>)
    %cst_4 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %24 = stablehlo.reduce(%23#0 init: %cst_4) applies stablehlo.maximum across dimensions = [4] : (tensor<2x2x2x6x6xf32>, tensor<f32>) -> tensor<2x2x2x6xf32>
    %cst_5 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %25 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<2x2x2x6xf32>
    %26 = stablehlo.maximum %25, %24 : tensor<2x2x2x6xf32>
    %27 = stablehlo.broadcast_in_dim %26, dims = [0, 1, 2, 3] : (tensor<2x2x2x6xf32>) -> tensor<2x2x2x6x1xf32>
    %28 = stablehlo.broadcast_in_dim %27, dims = [0, 1, 2, 3, 4] : (tensor<2x2x2x6x1xf32>) -> tensor<2x2x2x6x6xf32>
    %29 = stablehlo.subtract %23#0, %28 : tensor<2x2x2x6x6xf32>
    %30 = stablehlo.exponential %29 : tensor<2x2x2x6x6xf32>
    %cst_6 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %31 = stablehlo.reduce(%30 init: %cst_6) applies stablehlo.add across dimensions = [4] : (tensor<2x2x2x6x6xf32>, tensor<f32>) -> tensor<2x2x2x6xf32>
    %32 = stablehlo.broadcast_in_dim %31, dims = [0, 1, 2, 3] : (tensor<2x2x2x6xf32>) -> tensor<2x2x2x6x1xf32>
    %33 = stablehlo.broadcast_in_dim %32, dims = [0, 1, 2, 3, 4] : (tensor<2x2x2x6x1xf32>) -> tensor<2x2x2x6x6xf32>
    %34 = stablehlo.divide %30, %33 : tensor<2x2x2x6x6xf32>
    %35 = stablehlo.multiply %32, %32 : tensor<2x2x2x6x1xf32>
    %cst_7 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %36 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<2x2x2x6x1xf32>
    %37 = stablehlo.divide %36, %35 : tensor<2x2x2x6x1xf32>
    %38 = stablehlo.dot_general %arg2, %34, batching_dims = [0, 2] x [1, 2], contracting_dims = [1] x [4], precision = [DEFAULT, DEFAULT] : (tensor<2x6x2x8xf32>, tensor<2x2x2x6x6xf32>) -> tensor<2x2x8x2x6xf32>
    %39 = stablehlo.transpose %38, dims = [3, 0, 4, 1, 2] : (tensor<2x2x8x2x6xf32>) -> tensor<2x2x6x2x8xf32>
    %40 = stablehlo.transpose %39, dims = [1, 2, 3, 0, 4] : (tensor<2x2x6x2x8xf32>) -> tensor<2x6x2x2x8xf32>
    %41 = stablehlo.reshape %40 : (tensor<2x6x2x2x8xf32>) -> tensor<2x6x4x8xf32>
    %cst_8 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %42 = stablehlo.broadcast_in_dim %cst_8, dims = [] : (tensor<f32>) -> tensor<2x6x4x8xf32>
    %43 = stablehlo.multiply %42, %41 : tensor<2x6x4x8xf32>
    %44 = stablehlo.negate %41 : tensor<2x6x4x8xf32>
    %cst_9 = stablehlo.constant dense<0.707106769> : tensor<f32>
    %45 = stablehlo.broadcast_in_dim %cst_9, dims = [] : (tensor<f32>) -> tensor<2x6x4x8xf32>
    %46 = stablehlo.multiply %44, %45 : tensor<2x6x4x8xf32>
    %47 = chlo.erfc %46 : tensor<2x6x4x8xf32> -> tensor<2x6x4x8xf32>
    %48 = chlo.square %46 : tensor<2x6x4x8xf32> -> tensor<2x6x4x8xf32>
    %49 = stablehlo.negate %48 : tensor<2x6x4x8xf32>
    %50 = stablehlo.exponential %49 : tensor<2x6x4x8xf32>
    %cst_10 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %51 = stablehlo.broadcast_in_dim %cst_10, dims = [] : (tensor<f32>) -> tensor<2x6x4x8xf32>
    %52 = stablehlo.multiply %43, %51 : tensor<2x6x4x8xf32>
    %53 = stablehlo.multiply %51, %47 : tensor<2x6x4x8xf32>
    %cst_11 = stablehlo.constant dense<-1.12837923> : tensor<f32>
    %54 = stablehlo.broadcast_in_dim %cst_11, dims = [] : (tensor<f32>) -> tensor<2x6x4x8xf32>
    %55 = stablehlo.multiply %54, %52 : tensor<2x6x4x8xf32>
    %56 = stablehlo.multiply %55, %50 : tensor<2x6x4x8xf32>
    %cst_12 = stablehlo.constant dense<0.707106769> : tensor<f32>
    %57 = stablehlo.broadcast_in_dim %cst_12, dims = [] : (tensor<f32>) -> tensor<2x6x4x8xf32>
    %58 = stablehlo.multiply %56, %57 : tensor<2x6x4x8xf32>
    %59 = stablehlo.negate %58 : tensor<2x6x4x8xf32>
    %cst_13 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %60 = stablehlo.broadcast_in_dim %cst_13, dims = [] : (tensor<f32>) -> tensor<2x6x4x8xf32>
    %61 = stablehlo.multiply %60, %53 : tensor<2x6x4x8xf32>
    %62 = stablehlo.add %59, %61 : tensor<2x6x4x8xf32>
    %63 = stablehlo.reshape %62 : (tensor<2x6x4x8xf32>) -> tensor<2x6x2x2x8xf32>
    %64 = stablehlo.transpose %63, dims = [3, 0, 1, 2, 4] : (tensor<2x6x2x2x8xf32>) -> tensor<2x2x6x2x8xf32>
    %65 = stablehlo.transpose %64, dims = [1, 3, 4, 0, 2] : (tensor<2x2x6x2x8xf32>) -> tensor<2x2x8x2x6xf32>
    %66 = stablehlo.dot_general %65, %arg2, batching_dims = [0, 1] x [0, 2], contracting_dims = [2] x [3], precision = [DEFAULT, DEFAULT] : (tensor<2x2x8x2x6xf32>, tensor<2x6x2x8xf32>) -> tensor<2x2x2x6x6xf32>
    %67 = stablehlo.transpose %66, dims = [2, 0, 1, 3, 4] : (tensor<2x2x2x6x6xf32>) -> tensor<2x2x2x6x6xf32>
    %68 = stablehlo.dot_general %65, %34, batching_dims = [0, 1] x [1, 2], contracting_dims = [3, 4] x [0, 3], precision = [DEFAULT, DEFAULT] : (tensor<2x2x8x2x6xf32>, tensor<2x2x2x6x6xf32>) -> tensor<2x2x8x6xf32>
    %69 = stablehlo.transpose %68, dims = [0, 3, 1, 2] : (tensor<2x2x8x6xf32>) -> tensor<2x6x2x8xf32>
    %70 = stablehlo.broadcast_in_dim %37, dims = [0, 1, 2, 3, 4] : (tensor<2x2x2x6x1xf32>) -> tensor<2x2x2x6x6xf32>
    %71 = stablehlo.multiply %67, %70 : tensor<2x2x2x6x6xf32>
    %72 = stablehlo.multiply %71, %30 : tensor<2x2x2x6x6xf32>
    %cst_14 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %73 = stablehlo.reduce(%72 init: %cst_14) applies stablehlo.add across dimensions = [4] : (tensor<2x2x2x6x6xf32>, tensor<f32>) -> tensor<2x2x2x6xf32>
    %74 = stablehlo.reshape %73 : (tensor<2x2x2x6xf32>) -> tensor<2x2x2x6x1xf32>
    %75 = stablehlo.negate %74 : tensor<2x2x2x6x1xf32>
    %76 = stablehlo.broadcast_in_dim %32, dims = [0, 1, 2, 3, 4] : (tensor<2x2x2x6x1xf32>) -> tensor<2x2x2x6x6xf32>
    %77 = stablehlo.divide %67, %76 : tensor<2x2x2x6x6xf32>
    %cst_15 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %78 = stablehlo.reduce(%75 init: %cst_15) applies stablehlo.add across dimensions = [4] : (tensor<2x2x2x6x1xf32>, tensor<f32>) -> tensor<2x2x2x6xf32>
    %79 = stablehlo.broadcast_in_dim %78, dims = [0, 1, 2, 3] : (tensor<2x2x2x6xf32>) -> tensor<2x2x2x6x6xf32>
    %80 = stablehlo.add %77, %79 : tensor<2x2x2x6x6xf32>
    %81 = stablehlo.multiply %80, %30 : tensor<2x2x2x6x6xf32>
    %82 = call @_where_0(%23#1, %81) : (tensor<2x2x2x6x6xi1>, tensor<2x2x2x6x6xf32>) -> tensor<2x2x6x2x6xf32>
    %cst_16 = stablehlo.constant dense<0.353553385> : tensor<f32>
    %83 = stablehlo.broadcast_in_dim %cst_16, dims = [] : (tensor<f32>) -> tensor<2x2x6x2x6xf32>
    %84 = stablehlo.multiply %82, %83 : tensor<2x2x6x2x6xf32>
    %85 = stablehlo.dot_general %84, %2, batching_dims = [0, 1] x [0, 2], contracting_dims = [2, 3] x [1, 3], precision = [DEFAULT, DEFAULT] : (tensor<2x2x6x2x6xf32>, tensor<2x6x2x2x8xf32>) -> tensor<2x2x6x8xf32>
    %86 = stablehlo.transpose %85, dims = [0, 2, 1, 3] : (tensor<2x2x6x8xf32>) -> tensor<2x6x2x8xf32>
    %87 = stablehlo.dot_general %84, %arg1, batching_dims = [0, 1] x [0, 2], contracting_dims = [4] x [1], precision = [DEFAULT, DEFAULT] : (tensor<2x2x6x2x6xf32>, tensor<2x6x2x8xf32>) -> tensor<2x2x6x2x8xf32>
    %88 = stablehlo.transpose %87, dims = [0, 2, 1, 3, 4] : (tensor<2x2x6x2x8xf32>) -> tensor<2x6x2x2x8xf32>
    %89 = stablehlo.reshape %88 : (tensor<2x6x2x2x8xf32>) -> tensor<2x6x4x8xf32>
    return %89, %86, %69 : tensor<2x6x4x8xf32>, tensor<2x6x2x8xf32>, tensor<2x6x2x8xf32>
  }
  func.func private @tril(%arg0: tensor<6x6xi1>) -> tensor<6x6xi1> {
    %0 = stablehlo.iota dim = 0 : tensor<6x6xi32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<6x6xi32>
    %2 = stablehlo.add %0, %1 : tensor<6x6xi32>
    %3 = stablehlo.iota dim = 1 : tensor<6x6xi32>
    %4 = stablehlo.compare GE, %2, %3, SIGNED : (tensor<6x6xi32>, tensor<6x6xi32>) -> tensor<6x6xi1>
    %c_0 = stablehlo.constant dense<false> : tensor<i1>
    %5 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i1>) -> tensor<6x6xi1>
    %6 = stablehlo.select %4, %arg0, %5 : tensor<6x6xi1>, tensor<6x6xi1>
    return %6 : tensor<6x6xi1>
  }
  func.func private @_where(%arg0: tensor<2x2x6x6xi1>, %arg1: tensor<2x2x6x2x6xf32>, %arg2: tensor<f32>) -> (tensor<2x2x2x6x6xf32>, tensor<2x2x2x6x6xi1>) {
    %0 = stablehlo.broadcast_in_dim %arg2, dims = [] : (tensor<f32>) -> tensor<2x2x6x6xf32>
    %1 = stablehlo.broadcast_in_dim %arg0, dims = [1, 2, 3, 4] : (tensor<2x2x6x6xi1>) -> tensor<2x2x2x6x6xi1>
    %2 = stablehlo.broadcast_in_dim %0, dims = [1, 2, 3, 4] : (tensor<2x2x6x6xf32>) -> tensor<2x2x2x6x6xf32>
    %3 = stablehlo.transpose %arg1, dims = [3, 0, 1, 2, 4] : (tensor<2x2x6x2x6xf32>) -> tensor<2x2x2x6x6xf32>
    %4 = stablehlo.select %1, %3, %2 : tensor<2x2x2x6x6xi1>, tensor<2x2x2x6x6xf32>
    return %4, %1 : tensor<2x2x2x6x6xf32>, tensor<2x2x2x6x6xi1>
  }
  func.func private @_where_0(%arg0: tensor<2x2x2x6x6xi1>, %arg1: tensor<2x2x2x6x6xf32>) -> tensor<2x2x6x2x6xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<2x2x2x6x6xf32>
    %1 = stablehlo.select %arg0, %arg1, %0 : tensor<2x2x2x6x6xi1>, tensor<2x2x2x6x6xf32>
    %2 = stablehlo.transpose %1, dims = [1, 2, 3, 0, 4] : (tensor<2x2x2x6x6xf32>) -> tensor<2x2x6x2x6xf32>
    return %2 : tensor<2x2x6x2x6xf32>
  }
}
