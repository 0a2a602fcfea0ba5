// {"tolerance": 4e-05, "must_fuse": false, "is_linear": false, "nan_may_vanish": false, "notes": ["epsilon"]}
func.func private @maximum_by_select_cancels_mask(%arg0: tensor<2x9x3x8xf32>, %arg1: tensor<2x3x2x8xf32>, %arg2: tensor<3x2x2x8xf32>, %arg3: tensor<f32>, %arg4: tensor<9xf32>, %arg5: tensor<2xi64>, %arg6: tensor<2x3xf32>) -> (tensor<2x9x3x8xf32>) {
%0 = arith.constant 3 : index
%1 = tensor.empty() : tensor<2x9x2x8xf32>
%2 = linalg.generic {indexing_maps = [affine_map<(b, kg, j, d) -> (b, kg, j, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%1 : tensor<2x9x2x8xf32>) { ^bb0(%out: f32): %b = linalg.index 0 : index %kg = linalg.index 1 : index %j = linalg.index 2 : index %d = linalg.index 3 : index %k_ = arith.divui %kg, %0 : index %y = tensor.extract %arg1[%b, %k_, %j, %d] : tensor<2x3x2x8xf32> linalg.yield %y : f32 } -> tensor<2x9x2x8xf32>
%3 = tensor.empty() : tensor<3x2x2x8x3xf32>
%4 = arith.constant true
%5 = linalg.generic {indexing_maps = [affine_map<(k, b, j, e, g) -> (k, b, j, e)>, affine_map<(k, b, j, e, g) -> (k, b, j, e, g)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%arg2 : tensor<3x2x2x8xf32>) outs(%3 : tensor<3x2x2x8x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %4, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<3x2x2x8x3xf32>
%6 = tensor.empty() : tensor<3x3x2x2x8xf32>
%7 = arith.constant true
%8 = linalg.generic {indexing_maps = [affine_map<(k, g, b, j, e) -> (k, b, j, e, g)>, affine_map<(k, g, b, j, e) -> (k, g, b, j, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%5 : tensor<3x2x2x8x3xf32>) outs(%6 : tensor<3x3x2x2x8xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %7, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<3x3x2x2x8xf32>
%9 = tensor.collapse_shape %8 [[0, 1], [2], [3], [4]] : tensor<3x3x2x2x8xf32> into tensor<9x2x2x8xf32>
%10 = tensor.empty() : tensor<2x9x3x8xf32>
%11 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, d) -> (b, kg, i, d)>, affine_map<(b, kg, i, d) -> ()>, affine_map<(b, kg, i, d) -> (b, kg, i, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0, %arg3 : tensor<2x9x3x8xf32>, tensor<f32>) outs(%10 : tensor<2x9x3x8xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.mulf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x8xf32>
%12 = tensor.empty() : tensor<2x9x2x8xf32>
%13 = arith.constant true
%14 = linalg.generic {indexing_maps = [affine_map<(b, kg, j, d) -> (kg)>, affine_map<(b, kg, j, d) -> (b, kg, j, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg4 : tensor<9xf32>) outs(%12 : tensor<2x9x2x8xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %13, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x9x2x8xf32>
%15 = tensor.empty() : tensor<2x9x2x8xf32>
%16 = linalg.generic {indexing_maps = [affine_map<(b, kg, j, d) -> (b, kg, j, d)>, affine_map<(b, kg, j, d) -> (b, kg, j, d)>, affine_map<(b, kg, j, d) -> (b, kg, j, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%2, %14 : tensor<2x9x2x8xf32>, tensor<2x9x2x8xf32>) outs(%15 : tensor<2x9x2x8xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.mulf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x2x8xf32>
%17 = tensor.empty() : tensor<2x9x3x2xf32>
%18 = arith.constant 0.000000000e+00 : f32
%19 = linalg.fill ins(%18 : f32) outs(%17 : tensor<2x9x3x2xf32>) -> tensor<2x9x3x2xf32>
%20 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j, d) -> (b, kg, j, d)>, affine_map<(b, kg, i, j, d) -> (b, kg, i, d)>, affine_map<(b, kg, i, j, d) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%16, %11 : tensor<2x9x2x8xf32>, tensor<2x9x3x8xf32>) outs(%19 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%21 = tensor.empty() : tensor<3xi64>
%22 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%21 : tensor<3xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<3xi64>
%23 = tensor.empty() : tensor<2xi64>
%24 = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>], iterator_types = ["parallel"]} outs(%23 : tensor<2xi64>) { ^bb0(%out: i64): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i64 linalg.yield %y : i64 } -> tensor<2xi64>
%25 = arith.constant dense<2> : tensor<i64>
%26 = tensor.empty() : tensor<3xi64>
%27 = arith.constant true
%28 = linalg.generic {indexing_maps = [affine_map<(i) -> ()>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%25 : tensor<i64>) outs(%26 : tensor<3xi64>) { ^bb0(%x0: i64, %out: i64): %y = arith.select %27, %x0, %x0 : i64 linalg.yield %y : i64 } -> tensor<3xi64>
%29 = tensor.empty() : tensor<3xi64>
%30 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%22, %28 : tensor<3xi64>, tensor<3xi64>) outs(%29 : tensor<3xi64>) { ^bb0(%x0: i64, %x1: i64, %out: i64): %y = arith.addi %x0, %x1 : i64 linalg.yield %y : i64 } -> tensor<3xi64>
%31 = arith.constant dense<3> : tensor<i64>
%32 = tensor.empty() : tensor<3xi64>
%33 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%30, %31 : tensor<3xi64>, tensor<i64>) outs(%32 : tensor<3xi64>) { ^bb0(%x0: i64, %x1: i64, %out: i64): %y = arith.subi %x0, %x1 : i64 linalg.yield %y : i64 } -> tensor<3xi64>
%34 = tensor.empty() : tensor<2xf32>
%35 = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>, affine_map<(j) -> (j)>], iterator_types = ["parallel"]} ins(%24 : tensor<2xi64>) outs(%34 : tensor<2xf32>) { ^bb0(%x0: i64, %out: f32): %y = arith.sitofp %x0 : i64 to f32 linalg.yield %y : f32 } -> tensor<2xf32>
%36 = tensor.empty() : tensor<3xf32>
%37 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%33 : tensor<3xi64>) outs(%36 : tensor<3xf32>) { ^bb0(%x0: i64, %out: f32): %y = arith.sitofp %x0 : i64 to f32 linalg.yield %y : f32 } -> tensor<3xf32>
%38 = tensor.empty() : tensor<2x3xf32>
%39 = arith.constant true
%40 = linalg.generic {indexing_maps = [affine_map<(j, i) -> (j)>, affine_map<(j, i) -> (j, i)>], iterator_types = ["parallel", "parallel"]} ins(%35 : tensor<2xf32>) outs(%38 : tensor<2x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %39, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x3xf32>
%41 = tensor.empty() : tensor<2x3xf32>
%42 = arith.constant true
%43 = linalg.generic {indexing_maps = [affine_map<(j, i) -> (i)>, affine_map<(j, i) -> (j, i)>], iterator_types = ["parallel", "parallel"]} ins(%37 : tensor<3xf32>) outs(%41 : tensor<2x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %42, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x3xf32>
%44 = tensor.empty() : tensor<2x3xi1>
%45 = linalg.generic {indexing_maps = [affine_map<(j, i) -> (j, i)>, affine_map<(j, i) -> (j, i)>, affine_map<(j, i) -> (j, i)>], iterator_types = ["parallel", "parallel"]} ins(%40, %43 : tensor<2x3xf32>, tensor<2x3xf32>) outs(%44 : tensor<2x3xi1>) { ^bb0(%x0: f32, %x1: f32, %out: i1): %y = arith.cmpf ole, %x0, %x1 : f32 linalg.yield %y : i1 } -> tensor<2x3xi1>
%46 = arith.constant dense<[0, 1]> : tensor<2xi64>
%47 = tensor.empty() : tensor<2x2xi64>
%48 = arith.constant true
%49 = linalg.generic {indexing_maps = [affine_map<(j, b) -> (j)>, affine_map<(j, b) -> (j, b)>], iterator_types = ["parallel", "parallel"]} ins(%46 : tensor<2xi64>) outs(%47 : tensor<2x2xi64>) { ^bb0(%x0: i64, %out: i64): %y = arith.select %48, %x0, %x0 : i64 linalg.yield %y : i64 } -> tensor<2x2xi64>
%50 = tensor.empty() : tensor<2x2xi64>
%51 = arith.constant true
%52 = linalg.generic {indexing_maps = [affine_map<(j, b) -> (b)>, affine_map<(j, b) -> (j, b)>], iterator_types = ["parallel", "parallel"]} ins(%arg5 : tensor<2xi64>) outs(%50 : tensor<2x2xi64>) { ^bb0(%x0: i64, %out: i64): %y = arith.select %51, %x0, %x0 : i64 linalg.yield %y : i64 } -> tensor<2x2xi64>
%53 = tensor.empty() : tensor<2x2xi1>
%54 = linalg.generic {indexing_maps = [affine_map<(j, b) -> (j, b)>, affine_map<(j, b) -> (j, b)>, affine_map<(j, b) -> (j, b)>], iterator_types = ["parallel", "parallel"]} ins(%49, %52 : tensor<2x2xi64>, tensor<2x2xi64>) outs(%53 : tensor<2x2xi1>) { ^bb0(%x0: i64, %x1: i64, %out: i1): %y = arith.cmpi slt, %x0, %x1 : i64 linalg.yield %y : i1 } -> tensor<2x2xi1>
%55 = tensor.empty() : tensor<2x2xf32>
%56 = linalg.generic {indexing_maps = [affine_map<(j, b) -> (j, b)>, affine_map<(j, b) -> (j, b)>], iterator_types = ["parallel", "parallel"]} ins(%54 : tensor<2x2xi1>) outs(%55 : tensor<2x2xf32>) { ^bb0(%x0: i1, %out: f32): %y = arith.uitofp %x0 : i1 to f32 linalg.yield %y : f32 } -> tensor<2x2xf32>
%57 = tensor.empty() : tensor<2x3xf32>
%58 = linalg.generic {indexing_maps = [affine_map<(j, i) -> (j, i)>, affine_map<(j, i) -> (j, i)>], iterator_types = ["parallel", "parallel"]} ins(%45 : tensor<2x3xi1>) outs(%57 : tensor<2x3xf32>) { ^bb0(%x0: i1, %out: f32): %y = arith.uitofp %x0 : i1 to f32 linalg.yield %y : f32 } -> tensor<2x3xf32>
%59 = tensor.empty() : tensor<2x2x3xf32>
%60 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> (j, b)>, affine_map<(j, b, i) -> (j, i)>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%56, %58 : tensor<2x2xf32>, tensor<2x3xf32>) outs(%59 : tensor<2x2x3xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.mulf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x3xf32>
%61 = arith.constant dense<5.000000000e-01> : tensor<f32>
%62 = tensor.empty() : tensor<2x2x3xf32>
%63 = arith.constant true
%64 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> ()>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%61 : tensor<f32>) outs(%62 : tensor<2x2x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %63, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x3xf32>
%65 = tensor.empty() : tensor<2x2x3xi1>
%66 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> (j, b, i)>, affine_map<(j, b, i) -> (j, b, i)>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%60, %64 : tensor<2x2x3xf32>, tensor<2x2x3xf32>) outs(%65 : tensor<2x2x3xi1>) { ^bb0(%x0: f32, %x1: f32, %out: i1): %y = arith.cmpf ogt, %x0, %x1 : f32 linalg.yield %y : i1 } -> tensor<2x2x3xi1>
%67 = tensor.empty() : tensor<2x9x3x2xf32>
%68 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg6, %20 : tensor<2x3xf32>, tensor<2x9x3x2xf32>) outs(%67 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%69 = tensor.empty() : tensor<2x2x3xf32>
%70 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> (j, b, i)>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%66 : tensor<2x2x3xi1>) outs(%69 : tensor<2x2x3xf32>) { ^bb0(%x0: i1, %out: f32): %y = arith.uitofp %x0 : i1 to f32 linalg.yield %y : f32 } -> tensor<2x2x3xf32>
%71 = arith.constant dense<1.000000000e+00> : tensor<f32>
%72 = tensor.empty() : tensor<2x2x3xf32>
%73 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> ()>, affine_map<(j, b, i) -> (j, b, i)>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%71, %70 : tensor<f32>, tensor<2x2x3xf32>) outs(%72 : tensor<2x2x3xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.subf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x3xf32>
%74 = arith.constant dense<-1.000000000e+09> : tensor<f32>
%75 = tensor.empty() : tensor<2x2x3xf32>
%76 = arith.constant true
%77 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> ()>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%74 : tensor<f32>) outs(%75 : tensor<2x2x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %76, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x2x3xf32>
%78 = tensor.empty() : tensor<2x2x3xf32>
%79 = linalg.generic {indexing_maps = [affine_map<(j, b, i) -> (j, b, i)>, affine_map<(j, b, i) -> (j, b, i)>, affine_map<(j, b, i) -> (j, b, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%73, %77 : tensor<2x2x3xf32>, tensor<2x2x3xf32>) outs(%78 : tensor<2x2x3xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.mulf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x2x3xf32>
%80 = tensor.empty() : tensor<2x9x3x2xf32>
%81 = arith.constant true
%82 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (j, b, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%79 : tensor<2x2x3xf32>) outs(%80 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %81, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%83 = tensor.empty() : tensor<2x9x3x2xf32>
%84 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%82, %68 : tensor<2x9x3x2xf32>, tensor<2x9x3x2xf32>) outs(%83 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%85 = tensor.empty() : tensor<2x9x3xf32>
%86 = arith.constant 0xFF800000 : f32
%87 = linalg.fill ins(%86 : f32) outs(%85 : tensor<2x9x3xf32>) -> tensor<2x9x3xf32>
%88 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%84 : tensor<2x9x3x2xf32>) outs(%87 : tensor<2x9x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.maximumf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x9x3xf32>
%89 = tensor.empty() : tensor<2x9x3xf32>
%90 = arith.constant 0xFF800000 : f32
%91 = linalg.fill ins(%90 : f32) outs(%89 : tensor<2x9x3xf32>) -> tensor<2x9x3xf32>
%92 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%84 : tensor<2x9x3x2xf32>) outs(%91 : tensor<2x9x3xf32>) { ^bb0(%x0: f32, %out: f32): %c = arith.cmpf ogt, %x0, %out : f32 %y = arith.select %c, %x0, %out : f32 linalg.yield %y : f32 } -> tensor<2x9x3xf32>
%93 = tensor.empty() : tensor<2x9x3x2xf32>
%94 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%84, %92 : tensor<2x9x3x2xf32>, tensor<2x9x3xf32>) outs(%93 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.subf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%95 = arith.constant dense<2.000000000e+00> : tensor<f32>
%96 = tensor.empty() : tensor<2x9x3x2xf32>
%97 = arith.constant true
%98 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> ()>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%95 : tensor<f32>) outs(%96 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %97, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%99 = tensor.empty() : tensor<2x9x3x2xf32>
%100 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%94, %98 : tensor<2x9x3x2xf32>, tensor<2x9x3x2xf32>) outs(%99 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%101 = tensor.empty() : tensor<2x9x3x2xf32>
%102 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%100 : tensor<2x9x3x2xf32>) outs(%101 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %out: f32): %y = math.exp %x0 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%103 = tensor.empty() : tensor<2x9x3xf32>
%104 = arith.constant 0.000000000e+00 : f32
%105 = linalg.fill ins(%104 : f32) outs(%103 : tensor<2x9x3xf32>) -> tensor<2x9x3xf32>
%106 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%102 : tensor<2x9x3x2xf32>) outs(%105 : tensor<2x9x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.addf %x0, %out : f32 linalg.yield %y : f32 } -> tensor<2x9x3xf32>
%107 = arith.constant dense<1.000000015e-01> : tensor<f32>
%108 = tensor.empty() : tensor<2x9x3xf32>
%109 = arith.constant true
%110 = linalg.generic {indexing_maps = [affine_map<(b, kg, i) -> ()>, affine_map<(b, kg, i) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%107 : tensor<f32>) outs(%108 : tensor<2x9x3xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %109, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<2x9x3xf32>
%111 = tensor.empty() : tensor<2x9x3xf32>
%112 = linalg.generic {indexing_maps = [affine_map<(b, kg, i) -> (b, kg, i)>, affine_map<(b, kg, i) -> (b, kg, i)>, affine_map<(b, kg, i) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%106, %110 : tensor<2x9x3xf32>, tensor<2x9x3xf32>) outs(%111 : tensor<2x9x3xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3xf32>
%113 = tensor.empty() : tensor<2x9x3x2xf32>
%114 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%102, %112 : tensor<2x9x3x2xf32>, tensor<2x9x3xf32>) outs(%113 : tensor<2x9x3x2xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<2x9x3x2xf32>
%115 = tensor.empty() : tensor<2x9x3x8xf32>
%116 = arith.constant 0.000000000e+00 : f32
%117 = linalg.fill ins(%116 : f32) outs(%115 : tensor<2x9x3x8xf32>) -> tensor<2x9x3x8xf32>
%118 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, e, j) -> (kg, b, j, e)>, affine_map<(b, kg, i, e, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, e, j) -> (b, kg, i, e)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%9, %114 : tensor<9x2x2x8xf32>, tensor<2x9x3x2xf32>) outs(%117 : tensor<2x9x3x8xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<2x9x3x8xf32>
return %118 : tensor<2x9x3x8xf32>
}
