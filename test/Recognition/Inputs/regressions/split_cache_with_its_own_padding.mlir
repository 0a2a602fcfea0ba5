// {"tolerance": 2e-05, "must_fuse": true, "is_linear": true, "nan_may_vanish": false, "notes": []}
func.func private @split_cache_with_its_own_padding(%arg0: tensor<2x2x12x8xf32>, %arg1: tensor<2x2x12x8xf32>, %arg2: tensor<2x2x12x4xf32>, %arg3: tensor<2x12xi1>, %arg4: tensor<2x2x5x8xf32>, %arg5: tensor<2x2x7x8xf32>, %arg6: tensor<2x2x5x4xf32>, %arg7: tensor<2x2x7x4xf32>, %arg8: tensor<2x5xi1>) -> (tensor<2x2x12x4xf32>) {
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
%10 = tensor.empty() : tensor<2x2x12x5xf32>
%11 = arith.constant 0.000000000e+00 : f32
%12 = linalg.fill ins(%11 : f32) outs(%10 : tensor<2x2x12x5xf32>) -> tensor<2x2x12x5xf32>
%13 = linalg.generic {indexing_maps = [affine_map<(b, h, i, m, d) -> (b, h, m, d)>, affine_map<(b, h, i, m, d) -> (b, h, i, d)>, affine_map<(b, h, i, m, d) -> (b, h, i, m)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg4, %arg0 : tensor<2x2x5x8xf32>, tensor<2x2x12x8xf32>) outs(%12 : tensor<2x2x12x5xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x5xf32>
%14 = tensor.empty() : tensor<2x2x12x7xf32>
%15 = arith.constant 0.000000000e+00 : f32
%16 = linalg.fill ins(%15 : f32) outs(%14 : tensor<2x2x12x7xf32>) -> tensor<2x2x12x7xf32>
%17 = linalg.generic {indexing_maps = [affine_map<(b, h, i, n, d) -> (b, h, n, d)>, affine_map<(b, h, i, n, d) -> (b, h, i, d)>, affine_map<(b, h, i, n, d) -> (b, h, i, n)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg5, %arg0 : tensor<2x2x7x8xf32>, tensor<2x2x12x8xf32>) outs(%16 : tensor<2x2x12x7xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x7xf32>
%18 = tensor.empty() : tensor<7xi64>
%19 = linalg.generic {indexing_maps = [affine_map<(n) -> (n)>], iterator_types = ["parallel"]} outs(%18 : tensor<7xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<7xi64>
%20 = tensor.empty() : tensor<12x7xi1>
%21 = linalg.generic {indexing_maps = [affine_map<(i, n) -> (i)>, affine_map<(i, n) -> (n)>, affine_map<(i, n) -> (i, n)>], iterator_types = ["parallel", "parallel"]} ins(%5, %19 : tensor<12xi64>, tensor<7xi64>) outs(%20 : tensor<12x7xi1>) { ^bb0(%x0: i64, %x1: i64, %out: i1): %y = arith.cmpi sge, %x0, %x1 : i64 linalg.yield %y : i1 } -> tensor<12x7xi1>
%22 = arith.constant dense<0xFF800000> : tensor<f32>
%23 = tensor.empty() : tensor<2x2x12x7xf32>
%24 = linalg.generic {indexing_maps = [affine_map<(b, h, i, n) -> (i, n)>, affine_map<(b, h, i, n) -> (b, h, i, n)>, affine_map<(b, h, i, n) -> ()>, affine_map<(b, h, i, n) -> (b, h, i, n)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%21, %17, %22 : tensor<12x7xi1>, tensor<2x2x12x7xf32>, tensor<f32>) outs(%23 : tensor<2x2x12x7xf32>) { ^bb0(%x0: i1, %x1: f32, %x2: f32, %out: f32): %y = arith.select %x0, %x1, %x2 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x7xf32>
%25 = arith.constant dense<0xFF800000> : tensor<f32>
%26 = tensor.empty() : tensor<2x2x12x5xf32>
%27 = linalg.generic {indexing_maps = [affine_map<(b, h, i, m) -> (b, m)>, affine_map<(b, h, i, m) -> (b, h, i, m)>, affine_map<(b, h, i, m) -> ()>, affine_map<(b, h, i, m) -> (b, h, i, m)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg8, %13, %25 : tensor<2x5xi1>, tensor<2x2x12x5xf32>, tensor<f32>) outs(%26 : tensor<2x2x12x5xf32>) { ^bb0(%x0: i1, %x1: f32, %x2: f32, %out: f32): %y = arith.select %x0, %x1, %x2 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x5xf32>
%28 = tensor.concat dim(3) %27, %24 : (tensor<2x2x12x5xf32>, tensor<2x2x12x7xf32>) -> tensor<2x2x12x12xf32>
%29 = tensor.empty() : tensor<2x2x12xf32>
%30 = arith.constant 0xFF800000 : f32
%31 = linalg.fill ins(%30 : f32) outs(%29 : tensor<2x2x12xf32>) -> tensor<2x2x12xf32>
%32 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%28 : tensor<2x2x12x12xf32>) outs(%31 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.maximumf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%33 = tensor.empty() : tensor<2x2x12x12xf32>
%34 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%28, %32 : tensor<2x2x12x12xf32>, tensor<2x2x12xf32>) outs(%33 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.subf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%35 = tensor.empty() : tensor<2x2x12x12xf32>
%36 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%34 : tensor<2x2x12x12xf32>) outs(%35 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = math.exp %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%37 = tensor.empty() : tensor<2x2x12xf32>
%38 = arith.constant 0.000000000e+00 : f32
%39 = linalg.fill ins(%38 : f32) outs(%37 : tensor<2x2x12xf32>) -> tensor<2x2x12xf32>
%40 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%36 : tensor<2x2x12x12xf32>) outs(%39 : tensor<2x2x12xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.addf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x12xf32>
%41 = tensor.empty() : tensor<2x2x12x12xf32>
%42 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%36, %40 : tensor<2x2x12x12xf32>, tensor<2x2x12xf32>) outs(%41 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
%43 = tensor.extract_slice %42[0, 0, 0, 0] [2, 2, 12, 5] [1, 1, 1, 1] : tensor<2x2x12x12xf32> to tensor<2x2x12x5xf32>
%44 = tensor.empty() : tensor<2x2x12x4xf32>
%45 = arith.constant 0.000000000e+00 : f32
%46 = linalg.fill ins(%45 : f32) outs(%44 : tensor<2x2x12x4xf32>) -> tensor<2x2x12x4xf32>
%47 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e, m) -> (b, h, m, e)>, affine_map<(b, h, i, e, m) -> (b, h, i, m)>, affine_map<(b, h, i, e, m) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg6, %43 : tensor<2x2x5x4xf32>, tensor<2x2x12x5xf32>) outs(%46 : tensor<2x2x12x4xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x4xf32>
%48 = tensor.extract_slice %42[0, 0, 0, 5] [2, 2, 12, 7] [1, 1, 1, 1] : tensor<2x2x12x12xf32> to tensor<2x2x12x7xf32>
%49 = tensor.empty() : tensor<2x2x12x4xf32>
%50 = arith.constant 0.000000000e+00 : f32
%51 = linalg.fill ins(%50 : f32) outs(%49 : tensor<2x2x12x4xf32>) -> tensor<2x2x12x4xf32>
%52 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e, n) -> (b, h, n, e)>, affine_map<(b, h, i, e, n) -> (b, h, i, n)>, affine_map<(b, h, i, e, n) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%arg7, %48 : tensor<2x2x7x4xf32>, tensor<2x2x12x7xf32>) outs(%51 : tensor<2x2x12x4xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x2x12x4xf32>
%53 = tensor.empty() : tensor<2x2x12x4xf32>
%54 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e) -> (b, h, i, e)>, affine_map<(b, h, i, e) -> (b, h, i, e)>, affine_map<(b, h, i, e) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%47, %52 : tensor<2x2x12x4xf32>, tensor<2x2x12x4xf32>) outs(%53 : tensor<2x2x12x4xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x12x4xf32>
return %54 : tensor<2x2x12x4xf32>
}
