// {"tolerance": 0.01, "must_fuse": true, "is_linear": true, "nan_may_vanish": false, "notes": []}
func.func private @floor_in_f16_over_minus_infinity(%arg0: tensor<2x2x12x8xf32>, %arg1: tensor<2x2x12x8xf32>, %arg2: tensor<2x2x12x4xf32>, %arg3: tensor<2x12xi1>) -> (tensor<2x2x12x4xf32>) {
%0 = tensor.empty() : tensor<2x2x12x8xf16>
%1 = linalg.generic {indexing_maps = [affine_map<(b, h, i, d) -> (b, h, i, d)>, affine_map<(b, h, i, d) -> (b, h, i, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x2x12x8xf32>) outs(%0 : tensor<2x2x12x8xf16>) { ^bb0(%x0: f32, %out: f16): %y = arith.truncf %x0 : f32 to f16 linalg.yield %y : f16 } -> tensor<2x2x12x8xf16>
%2 = tensor.empty() : tensor<2x2x12x8xf16>
%3 = linalg.generic {indexing_maps = [affine_map<(b, h, j, d) -> (b, h, j, d)>, affine_map<(b, h, j, d) -> (b, h, j, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<2x2x12x8xf32>) outs(%2 : tensor<2x2x12x8xf16>) { ^bb0(%x0: f32, %out: f16): %y = arith.truncf %x0 : f32 to f16 linalg.yield %y : f16 } -> tensor<2x2x12x8xf16>
%4 = tensor.empty() : tensor<2x2x12x4xf16>
%5 = linalg.generic {indexing_maps = [affine_map<(b, h, j, e) -> (b, h, j, e)>, affine_map<(b, h, j, e) -> (b, h, j, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg2 : tensor<2x2x12x4xf32>) outs(%4 : tensor<2x2x12x4xf16>) { ^bb0(%x0: f32, %out: f16): %y = arith.truncf %x0 : f32 to f16 linalg.yield %y : f16 } -> tensor<2x2x12x4xf16>
%6 = tensor.empty() : tensor<2x2x12x12xf16>
%7 = arith.constant 0.000000000e+00 : f16
%8 = linalg.fill ins(%7 : f16) outs(%6 : tensor<2x2x12x12xf16>) -> tensor<2x2x12x12xf16>
%9 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j, d) -> (b, h, j, d)>, affine_map<(b, h, i, j, d) -> (b, h, i, d)>, affine_map<(b, h, i, j, d) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%3, %1 : tensor<2x2x12x8xf16>, tensor<2x2x12x8xf16>) outs(%8 : tensor<2x2x12x12xf16>) { ^bb0(%x0: f16, %x1: f16, %out: f16): %p = arith.mulf %x0, %x1 : f16 %y = arith.addf %out, %p : f16 linalg.yield %y : f16 } -> tensor<2x2x12x12xf16>
%10 = tensor.empty() : tensor<12xi64>
%11 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%10 : tensor<12xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<12xi64>
%12 = tensor.empty() : tensor<12xi64>
%13 = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>], iterator_types = ["parallel"]} outs(%12 : tensor<12xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<12xi64>
%14 = tensor.empty() : tensor<12x12xi1>
%15 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} ins(%11, %13 : tensor<12xi64>, tensor<12xi64>) outs(%14 : tensor<12x12xi1>) { ^bb0(%x0: i64, %x1: i64, %out: i1): %y = arith.cmpi sge, %x0, %x1 : i64 linalg.yield %y : i1 } -> tensor<12x12xi1>
%16 = tensor.empty() : tensor<12x12x2xi1>
%17 = linalg.generic {indexing_maps = [affine_map<(i, j, b) -> (i, j)>, affine_map<(i, j, b) -> (b, j)>, affine_map<(i, j, b) -> (i, j, b)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%15, %arg3 : tensor<12x12xi1>, tensor<2x12xi1>) outs(%16 : tensor<12x12x2xi1>) { ^bb0(%x0: i1, %x1: i1, %out: i1): %y = arith.andi %x0, %x1 : i1 linalg.yield %y : i1 } -> tensor<12x12x2xi1>
%18 = arith.constant dense<0.000000000e+00> : tensor<f16>
%19 = arith.constant dense<0xFC00> : tensor<f16>
%20 = tensor.empty() : tensor<12x12x2xf16>
%21 = linalg.generic {indexing_maps = [affine_map<(i, j, b) -> (i, j, b)>, affine_map<(i, j, b) -> ()>, affine_map<(i, j, b) -> ()>, affine_map<(i, j, b) -> (i, j, b)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%17, %18, %19 : tensor<12x12x2xi1>, tensor<f16>, tensor<f16>) outs(%20 : tensor<12x12x2xf16>) { ^bb0(%x0: i1, %x1: f16, %x2: f16, %out: f16): %y = arith.select %x0, %x1, %x2 : f16 linalg.yield %y : f16 } -> tensor<12x12x2xf16>
%22 = tensor.empty() : tensor<2x2x12x12xf16>
%23 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (i, j, b)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9, %21 : tensor<2x2x12x12xf16>, tensor<12x12x2xf16>) outs(%22 : tensor<2x2x12x12xf16>) { ^bb0(%x0: f16, %x1: f16, %out: f16): %y = arith.addf %x0, %x1 : f16 linalg.yield %y : f16 } -> tensor<2x2x12x12xf16>
%24 = arith.constant dense<-6.550400000e+04> : tensor<f16>
%25 = tensor.empty() : tensor<2x2x12x12xf16>
%26 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> ()>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%23, %24 : tensor<2x2x12x12xf16>, tensor<f16>) outs(%25 : tensor<2x2x12x12xf16>) { ^bb0(%x0: f16, %x1: f16, %out: f16): %y = arith.maximumf %x0, %x1 : f16 linalg.yield %y : f16 } -> tensor<2x2x12x12xf16>
%27 = tensor.empty() : tensor<2x2x12x12xf32>
%28 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%26 : tensor<2x2x12x12xf16>) outs(%27 : tensor<2x2x12x12xf32>) { ^bb0(%x0: f16, %out: f32): %y = arith.extf %x0 : f16 to f32 linalg.yield %y : f32 } -> tensor<2x2x12x12xf32>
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
%43 = tensor.empty() : tensor<2x2x12x12xf16>
%44 = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, h, i, j)>, affine_map<(b, h, i, j) -> (b, h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%42 : tensor<2x2x12x12xf32>) outs(%43 : tensor<2x2x12x12xf16>) { ^bb0(%x0: f32, %out: f16): %y = arith.truncf %x0 : f32 to f16 linalg.yield %y : f16 } -> tensor<2x2x12x12xf16>
%45 = tensor.empty() : tensor<2x2x12x4xf16>
%46 = arith.constant 0.000000000e+00 : f16
%47 = linalg.fill ins(%46 : f16) outs(%45 : tensor<2x2x12x4xf16>) -> tensor<2x2x12x4xf16>
%48 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e, j) -> (b, h, j, e)>, affine_map<(b, h, i, e, j) -> (b, h, i, j)>, affine_map<(b, h, i, e, j) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%5, %44 : tensor<2x2x12x4xf16>, tensor<2x2x12x12xf16>) outs(%47 : tensor<2x2x12x4xf16>) { ^bb0(%x0: f16, %x1: f16, %out: f16): %p = arith.mulf %x0, %x1 : f16 %y = arith.addf %out, %p : f16 linalg.yield %y : f16 } -> tensor<2x2x12x4xf16>
%49 = tensor.empty() : tensor<2x2x12x4xf32>
%50 = linalg.generic {indexing_maps = [affine_map<(b, h, i, e) -> (b, h, i, e)>, affine_map<(b, h, i, e) -> (b, h, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%48 : tensor<2x2x12x4xf16>) outs(%49 : tensor<2x2x12x4xf32>) { ^bb0(%x0: f16, %out: f32): %y = arith.extf %x0 : f16 to f32 linalg.yield %y : f32 } -> tensor<2x2x12x4xf32>
return %50 : tensor<2x2x12x4xf32>
}
