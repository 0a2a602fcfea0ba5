// {"tolerance": 2e-05, "must_fuse": true, "is_linear": false, "nan_may_vanish": false, "notes": []}
func.func private @bias_after_minus_1e9(%arg0: tensor<2x2x12x8xf32>, %arg1: tensor<2x2x12x8xf32>, %arg2: tensor<2x2x12x4xf32>, %arg3: tensor<2x12xi1>, %arg4: tensor<2x12x12xf32>) -> (tensor<2x2x12x4xf32>) {
%0 = tensor.empty() : tensor<2x2x12x12xf32>
%1 = arith.constant 0.000000000e+00 : f32
%2 = linalg.fill ins(%1 : f32) outs(%0 : tensor<2x2x12x12xf32>) -> tensor<2x2x12x12xf32>
%3 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j, d) -> (b, h, j, d)>, affine_map<(b, h, i, j, d) -> (b, h, i, d)>, affine_map<(b, h, i, j, d) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg1, %arg0 : tensor<2x2x12x8xf32>, tensor<2x2x12x8xf32>) outs(%2 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%4 = tensor.empty() : tensor<12xi64>
%5 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%4 : tensor<12xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<12xi64>
%6 = tensor.empty() : tensor<12xi64>
%7 = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>], iterator_types = ["parallel"]} outs(%6 : tensor<12xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<12xi64>
%8 = tensor.empty() : tensor<12x12xi1>
%9 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} ins(%5, %7 : tensor<12xi64>, tensor<12xi64>) outs(%8 : tensor<12x12xi1>) { ^bb0(%x0: i64, %x1: i64, %out: i1): %y = arith.cmpi sge, %x0, %x1 : i64 linalg.yield %y : i1 } -> tensor<12x12xi1>
%10 = arith.constant dense<0.000000000e+00> : tensor<f32>
%11 = arith.constant dense<-1.000000000e+09> : tensor<f32>
%12 = tensor.empty() : tensor<2x12xf32>
%13 = linalg.generic {indexing_maps = [affine_map<(b, j) -> (b, j)>, affine_map<(b, j) -> ()>, affine_map<(b, j) -> ()>, affine_map<(b, j) -> (b, j)>], iterator_types = ["parallel", "parallel"]} ins(%arg3, %10, %11 : tensor<2x12xi1>, tensor<f32>, tensor<f32>) outs(%12 : tensor<2x12xf32>) { ^bb0(%x0: i1, %x1: f32, %x2: f32, %out: f32): %y = arith.select %x0, %x1, %x2 : f32 linalg.yield %y : f32 } -> tensor<2x12xf32>
%14 = tensor.empty() : tensor<2x2x12x12xf32>
%15 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%3, %13 : tensor<2x2x12x12xf32>, tensor<2x12xf32>) outs(%14 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%16 = tensor.empty() : tensor<2x2x12x12xf32>
%17 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15, %arg4 : tensor<2x2x12x12xf32>, tensor<2x12x12xf32>) outs(%16 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%18 = tensor.empty() : tensor<2x2x12xf32>
%19 = arith.constant 0xFF800000 : f32
%20 = linalg.fill ins(%19 : f32) outs(%18 : tensor<2x2x12xf32>) -> tensor<2x2x12xf32>
%21 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%17 : tensor<2x2x12x12xf32>) outs(%20 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.maximumf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%22 = tensor.empty() : tensor<2x2x12x12xf32>
%23 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%17, %21 : tensor<2x2x12x12xf32>, tensor<2x2x12xf32>) outs(%22 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.subf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%24 = tensor.empty() : tensor<2x2x12x12xf32>
%25 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%23 : tensor<2x2x12x12xf32>) outs(%24 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = math.exp %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%26 = tensor.empty() : tensor<2x2x12xf32>
%27 = arith.constant 0.000000000e+00 : f32
%28 = linalg.fill ins(%27 : f32) outs(%26 : tensor<2x2x12xf32>) -> tensor<2x2x12xf32>
%29 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%25 : tensor<2x2x12x12xf32>) outs(%28 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.addf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%30 = tensor.empty() : tensor<2x2x12x12xf32>
%31 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%25, %29 : tensor<2x2x12x12xf32>, tensor<2x2x12xf32>) outs(%30 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%32 = tensor.empty() : tensor<2x2x12x4xf32>
%33 = arith.constant 0.000000000e+00 : f32
%34 = linalg.fill ins(%33 : f32) outs(%32 : tensor<2x2x12x4xf32>) -> tensor<2x2x12x4xf32>
%35 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e, j) -> (b, h, j, e)>, affine_map<(b, h, i, e, j) -> (b, h, i, j)>, affine_map<(b, h, i, e, j) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg2, %31 : tensor<2x2x12x4xf32>, tensor<2x2x12x12xf32>) outs(%34 : tensor<2x2x12x4xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x4xf32>
return %35 : tensor<2x2x12x4xf32>
}
