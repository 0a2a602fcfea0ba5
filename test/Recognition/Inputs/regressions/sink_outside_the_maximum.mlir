// {"tolerance": 2e-05, "must_fuse": true, "is_linear": true, "nan_may_vanish": false, "notes": []}
func.func private @sink_outside_the_maximum(%arg0: tensor<2x2x12x8xf32>, %arg1: tensor<2x2x12x8xf32>, %arg2: tensor<2x2x12x4xf32>, %arg3: tensor<2x12xi1>) -> (tensor<2x2x12x4xf32>) {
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
%10 = tensor.empty() : tensor<12x12x2xi1>
%11 = linalg.generic {indexing_maps = [affine_map<(i, j, b) -> (i, j)>, affine_map<(i, j, b) -> (b, j)>, affine_map<(i, j, b) -> (i, j, b)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%9, %arg3 : tensor<12x12xi1>, tensor<2x12xi1>) outs(%10 : tensor<12x12x2xi1>) { ^bb0(%x0: i1, %x1: i1, %out: i1): %y = arith.andi %x0, %x1 : i1 linalg.yield %y : i1 } -> tensor<12x12x2xi1>
%12 = arith.constant dense<0xFF800000> : tensor<f32>
%13 = tensor.empty() : tensor<2x2x12x12xf32>
%14 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (i, j, b)>, affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> ()>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11, %3, %12 : tensor<12x12x2xi1>, tensor<2x2x12x12xf32>, tensor<f32>) outs(%13 : tensor<2x2x12x12xf32>) { ^bb0(%x0: i1, %x1: f32, %x2: f32, %out: f32): %y = arith.select %x0, %x1, %x2 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%15 = tensor.empty() : tensor<2x2x12xf32>
%16 = arith.constant 0xFF800000 : f32
%17 = linalg.fill ins(%16 : f32) outs(%15 : tensor<2x2x12xf32>) -> tensor<2x2x12xf32>
%18 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%14 : tensor<2x2x12x12xf32>) outs(%17 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.maximumf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%19 = tensor.empty() : tensor<2x2x12x12xf32>
%20 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%14, %18 : tensor<2x2x12x12xf32>, tensor<2x2x12xf32>) outs(%19 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.subf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%21 = tensor.empty() : tensor<2x2x12x12xf32>
%22 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%20 : tensor<2x2x12x12xf32>) outs(%21 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = math.exp %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%23 = tensor.empty() : tensor<2x2x12xf32>
%24 = arith.constant 0.000000000e+00 : f32
%25 = linalg.fill ins(%24 : f32) outs(%23 : tensor<2x2x12xf32>) -> tensor<2x2x12xf32>
%26 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%22 : tensor<2x2x12x12xf32>) outs(%25 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.addf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%27 = tensor.empty() : tensor<2x2x12xf32>
%28 = linalg.generic {indexing_maps = [affine_map<(b, h, i) -> (b, h, i)>, affine_map<(b, h, i) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%18 : tensor<2x2x12xf32>) outs(%27 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.negf %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%29 = tensor.empty() : tensor<2x2x12xf32>
%30 = linalg.generic {indexing_maps = [affine_map<(b, h, i) -> (b, h, i)>, affine_map<(b, h, i) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%28 : tensor<2x2x12xf32>) outs(%29 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = math.exp %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%31 = tensor.empty() : tensor<2x2x12xf32>
%32 = linalg.generic {indexing_maps = [affine_map<(b, h, i) -> (b, h, i)>, affine_map<(b, h, i) -> (b, h, i)>, affine_map<(b, h, i) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%26, %30 : tensor<2x2x12xf32>, tensor<2x2x12xf32>) outs(%31 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%33 = tensor.empty() : tensor<2x2x12x12xf32>
%34 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%22, %32 : tensor<2x2x12x12xf32>, tensor<2x2x12xf32>) outs(%33 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%35 = tensor.empty() : tensor<2x2x12x4xf32>
%36 = arith.constant 0.000000000e+00 : f32
%37 = linalg.fill ins(%36 : f32) outs(%35 : tensor<2x2x12x4xf32>) -> tensor<2x2x12x4xf32>
%38 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e, j) -> (b, h, j, e)>, affine_map<(b, h, i, e, j) -> (b, h, i, j)>, affine_map<(b, h, i, e, j) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg2, %34 : tensor<2x2x12x4xf32>, tensor<2x2x12x12xf32>) outs(%37 : tensor<2x2x12x4xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x4xf32>
return %38 : tensor<2x2x12x4xf32>
}
