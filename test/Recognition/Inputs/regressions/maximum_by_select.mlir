// {"tolerance": 0.008, "must_fuse": false, "is_linear": false, "nan_may_vanish": false, "notes": ["epsilon"]}
func.func private @maximum_by_select(%arg0: tensor<?x6x?x8xf32>, %arg1: tensor<?x3x?x8xf32>, %arg2: tensor<?x4x3x?xf32>, %arg3: tensor<i32>, %arg4: tensor<?x?xi32>, %arg5: tensor<f32>, %arg6: tensor<?xf32>) -> (tensor<?x?x24xf32>) {
%0 = arith.constant 0 : index
%1 = tensor.dim %arg0, %0 : tensor<?x6x?x8xf32>
%2 = arith.constant 2 : index
%3 = tensor.dim %arg0, %2 : tensor<?x6x?x8xf32>
%4 = arith.constant 2 : index
%5 = tensor.dim %arg1, %4 : tensor<?x3x?x8xf32>
%6 = arith.constant 2 : index
%7 = tensor.empty(%1, %5) : tensor<?x6x?x8xf32>
%8 = linalg.generic {indexing_maps = [affine_map<(b, kg, j, d) -> (b, kg, j, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%7 : tensor<?x6x?x8xf32>) { ^bb0(%out: f32): %b = linalg.index 0 : index %kg = linalg.index 1 : index %j = linalg.index 2 : index %d = linalg.index 3 : index %k_ = arith.divui %kg, %6 : index %y = tensor.extract %arg1[%b, %k_, %j, %d] : tensor<?x3x?x8xf32> linalg.yield %y : f32 } -> tensor<?x6x?x8xf32>
%9 = tensor.empty(%1, %5) : tensor<?x4x3x?x2xf32>
%10 = arith.constant true
%11 = linalg.generic {indexing_maps = [affine_map<(b, e, k, j, g) -> (b, e, k, j)>, affine_map<(b, e, k, j, g) -> (b, e, k, j, g)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%arg2 : tensor<?x4x3x?xf32>) outs(%9 : tensor<?x4x3x?x2xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %10, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<?x4x3x?x2xf32>
%12 = tensor.empty(%1, %5) : tensor<?x4x3x2x?xf32>
%13 = linalg.transpose ins(%11 : tensor<?x4x3x?x2xf32>) outs(%12 : tensor<?x4x3x2x?xf32>) permutation = [0, 1, 2, 4, 3]
%14 = tensor.collapse_shape %13 [[0], [1], [2, 3], [4]] : tensor<?x4x3x2x?xf32> into tensor<?x4x6x?xf32>
%15 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%16 = arith.constant 0.000000000e+00 : f32
%17 = linalg.fill ins(%16 : f32) outs(%15 : tensor<?x6x?x?xf32>) -> tensor<?x6x?x?xf32>
%18 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j, d) -> (b, kg, j, d)>, affine_map<(b, kg, i, j, d) -> (b, kg, i, d)>, affine_map<(b, kg, i, j, d) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%8, %arg0 : tensor<?x6x?x8xf32>, tensor<?x6x?x8xf32>) outs(%17 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%19 = tensor.empty(%3) : tensor<?xi32>
%20 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%19 : tensor<?xi32>) { ^bb0(%out: i32): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i32 linalg.yield %y : i32 } -> tensor<?xi32>
%21 = tensor.empty(%5) : tensor<?xi32>
%22 = linalg.generic {indexing_maps = [affine_map<(j) -> (j)>], iterator_types = ["parallel"]} outs(%21 : tensor<?xi32>) { ^bb0(%out: i32): %n = linalg.index 0 : index %y = arith.index_cast %n : index to i32 linalg.yield %y : i32 } -> tensor<?xi32>
%23 = tensor.empty(%3) : tensor<?xi32>
%24 = arith.constant true
%25 = linalg.generic {indexing_maps = [affine_map<(i) -> ()>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%arg3 : tensor<i32>) outs(%23 : tensor<?xi32>) { ^bb0(%x0: i32, %out: i32): %y = arith.select %24, %x0, %x0 : i32 linalg.yield %y : i32 } -> tensor<?xi32>
%26 = tensor.empty(%3) : tensor<?xi32>
%27 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%20, %25 : tensor<?xi32>, tensor<?xi32>) outs(%26 : tensor<?xi32>) { ^bb0(%x0: i32, %x1: i32, %out: i32): %y = arith.addi %x0, %x1 : i32 linalg.yield %y : i32 } -> tensor<?xi32>
%28 = arith.constant dense<0> : tensor<i32>
%29 = tensor.empty(%1, %3) : tensor<?x?xi32>
%30 = arith.constant true
%31 = linalg.generic {indexing_maps = [affine_map<(b, i) -> ()>, affine_map<(b, i) -> (b, i)>], iterator_types = ["parallel", "parallel"]} ins(%28 : tensor<i32>) outs(%29 : tensor<?x?xi32>) { ^bb0(%x0: i32, %out: i32): %y = arith.select %30, %x0, %x0 : i32 linalg.yield %y : i32 } -> tensor<?x?xi32>
%32 = tensor.empty(%1, %3) : tensor<?x?xi1>
%33 = linalg.generic {indexing_maps = [affine_map<(b, i) -> (b, i)>, affine_map<(b, i) -> (b, i)>, affine_map<(b, i) -> (b, i)>], iterator_types = ["parallel", "parallel"]} ins(%arg4, %31 : tensor<?x?xi32>, tensor<?x?xi32>) outs(%32 : tensor<?x?xi1>) { ^bb0(%x0: i32, %x1: i32, %out: i1): %y = arith.cmpi ne, %x0, %x1 : i32 linalg.yield %y : i1 } -> tensor<?x?xi1>
%34 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%35 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> ()>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%18, %arg5 : tensor<?x6x?x?xf32>, tensor<f32>) outs(%34 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.mulf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%36 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%37 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%35, %arg6 : tensor<?x6x?x?xf32>, tensor<?xf32>) outs(%36 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%38 = arith.constant dense<-1.000000000e+04> : tensor<f32>
%39 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xi1>
%40 = arith.constant true
%41 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%33 : tensor<?x?xi1>) outs(%39 : tensor<?x6x?x?xi1>) { ^bb0(%x0: i1, %out: i1): %y = arith.select %40, %x0, %x0 : i1 linalg.yield %y : i1 } -> tensor<?x6x?x?xi1>
%42 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%43 = arith.constant true
%44 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> ()>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%38 : tensor<f32>) outs(%42 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %43, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%45 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%46 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%41, %37, %44 : tensor<?x6x?x?xi1>, tensor<?x6x?x?xf32>, tensor<?x6x?x?xf32>) outs(%45 : tensor<?x6x?x?xf32>) { ^bb0(%x0: i1, %x1: f32, %x2: f32, %out: f32): %y = arith.select %x0, %x1, %x2 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%47 = tensor.empty(%1, %3) : tensor<?x6x?xf32>
%48 = arith.constant 0xFF800000 : f32
%49 = linalg.fill ins(%48 : f32) outs(%47 : tensor<?x6x?xf32>) -> tensor<?x6x?xf32>
%50 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%46 : tensor<?x6x?x?xf32>) outs(%49 : tensor<?x6x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.maximumf %out, %x0 : f32 linalg.yield %y : f32 } -> tensor<?x6x?xf32>
%51 = tensor.empty(%1, %3) : tensor<?x6x?xf32>
%52 = arith.constant 0xFF800000 : f32
%53 = linalg.fill ins(%52 : f32) outs(%51 : tensor<?x6x?xf32>) -> tensor<?x6x?xf32>
%54 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%46 : tensor<?x6x?x?xf32>) outs(%53 : tensor<?x6x?xf32>) { ^bb0(%x0: f32, %out: f32): %c = arith.cmpf ogt, %x0, %out : f32 %y = arith.select %c, %x0, %out : f32 linalg.yield %y : f32 } -> tensor<?x6x?xf32>
%55 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%56 = arith.constant true
%57 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%54 : tensor<?x6x?xf32>) outs(%55 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %56, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%58 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%59 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%46, %57 : tensor<?x6x?x?xf32>, tensor<?x6x?x?xf32>) outs(%58 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.subf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%60 = arith.constant dense<6.999999881e-01> : tensor<f32>
%61 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%62 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> ()>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%59, %60 : tensor<?x6x?x?xf32>, tensor<f32>) outs(%61 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%63 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%64 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%62 : tensor<?x6x?x?xf32>) outs(%63 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = math.exp %x0 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%65 = tensor.empty(%1, %3) : tensor<?x6x?xf32>
%66 = arith.constant 0.000000000e+00 : f32
%67 = linalg.fill ins(%66 : f32) outs(%65 : tensor<?x6x?xf32>) -> tensor<?x6x?xf32>
%68 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%64 : tensor<?x6x?x?xf32>) outs(%67 : tensor<?x6x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.addf %x0, %out : f32 linalg.yield %y : f32 } -> tensor<?x6x?xf32>
%69 = arith.constant dense<1.000000015e-01> : tensor<f32>
%70 = tensor.empty(%1, %3) : tensor<?x6x?xf32>
%71 = arith.constant true
%72 = linalg.generic {indexing_maps = [affine_map<(b, kg, i) -> ()>, affine_map<(b, kg, i) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%69 : tensor<f32>) outs(%70 : tensor<?x6x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %71, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<?x6x?xf32>
%73 = tensor.empty(%1, %3) : tensor<?x6x?xf32>
%74 = linalg.generic {indexing_maps = [affine_map<(b, kg, i) -> (b, kg, i)>, affine_map<(b, kg, i) -> (b, kg, i)>, affine_map<(b, kg, i) -> (b, kg, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%68, %72 : tensor<?x6x?xf32>, tensor<?x6x?xf32>) outs(%73 : tensor<?x6x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.addf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<?x6x?xf32>
%75 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%76 = arith.constant true
%77 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%74 : tensor<?x6x?xf32>) outs(%75 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %out: f32): %y = arith.select %76, %x0, %x0 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%78 = tensor.empty(%1, %3, %5) : tensor<?x6x?x?xf32>
%79 = linalg.generic {indexing_maps = [affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>, affine_map<(b, kg, i, j) -> (b, kg, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%64, %77 : tensor<?x6x?x?xf32>, tensor<?x6x?x?xf32>) outs(%78 : tensor<?x6x?x?xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %y = arith.divf %x0, %x1 : f32 linalg.yield %y : f32 } -> tensor<?x6x?x?xf32>
%80 = tensor.empty(%1, %3) : tensor<?x?x4x6xf32>
%81 = arith.constant 0.000000000e+00 : f32
%82 = linalg.fill ins(%81 : f32) outs(%80 : tensor<?x?x4x6xf32>) -> tensor<?x?x4x6xf32>
%83 = linalg.generic {indexing_maps = [affine_map<(b, i, e, kg, j) -> (b, e, kg, j)>, affine_map<(b, i, e, kg, j) -> (b, kg, i, j)>, affine_map<(b, i, e, kg, j) -> (b, i, e, kg)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%14, %79 : tensor<?x4x6x?xf32>, tensor<?x6x?x?xf32>) outs(%82 : tensor<?x?x4x6xf32>) { ^bb0(%x0: f32, %x1: f32, %out: f32): %p = arith.mulf %x0, %x1 : f32 %y = arith.addf %out, %p : f32 linalg.yield %y : f32 } -> tensor<?x?x4x6xf32>
%84 = tensor.empty(%1, %3) : tensor<?x?x6x4xf32>
%85 = linalg.transpose ins(%83 : tensor<?x?x4x6xf32>) outs(%84 : tensor<?x?x6x4xf32>) permutation = [0, 1, 3, 2]
%86 = tensor.collapse_shape %85 [[0], [1], [2, 3]] : tensor<?x?x6x4xf32> into tensor<?x?x24xf32>
return %86 : tensor<?x?x24xf32>
}
