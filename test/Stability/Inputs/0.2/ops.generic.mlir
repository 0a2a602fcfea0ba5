"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4x5x8xbf16>, tensor<2x5xi1>) -> (), sym_name = "dense"}> ({
  ^bb0(%arg31: tensor<2x4x5x8xbf16>, %arg32: tensor<2x5xi1>):
    %9:2 = "flash.attention"(%arg31, %arg31, %arg31) <{alignment = #flash.align<bottom_right>, cap = 3.000000e+01 : f32, empty_rows = #flash.empty_rows<penalty(-9.984000e+03)>, layout = #flash.layout<bhsd>, mask = #flash.mask<causal>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>, scale = 1.250000e-01 : f32, score_type = bf16, window = #flash.window<left = 3>}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>)
    %10:3 = "flash.attention_grad"(%arg31, %arg31, %arg31, %arg32, %9#0, %9#1, %arg31) <{empty_rows = #flash.empty_rows<nan>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>, score_type = f16}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x5xi1>, tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<2x4x5x8xbf16>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>)
    %11 = "flash.attention"(%arg31, %arg31, %arg31) <{empty_rows = #flash.empty_rows<fill_then_bias(-1.000000e+09)>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> tensor<2x4x5x8xbf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<3xi32>, index, tensor<2x3xi32>, tensor<2xi64>) -> (), sym_name = "ragged"}> ({
  ^bb0(%arg25: tensor<?x4x8xf16>, %arg26: tensor<9x16x2x8xf16>, %arg27: tensor<3xi32>, %arg28: index, %arg29: tensor<2x3xi32>, %arg30: tensor<2xi64>):
    %7 = "flash.varlen_attention"(%arg25, %arg25, %arg25, %arg27, %arg28, %arg27, %arg28) <{empty_rows = #flash.empty_rows<mean>, layout = #flash.layout<thd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0>, score_type = f16}> {flash.owns_all_rows} : (tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<3xi32>, index, tensor<3xi32>, index) -> tensor<?x4x8xf16>
    %8 = "flash.paged_attention"(%arg25, %arg26, %arg26, %arg27, %arg28, %arg29, %arg30) <{empty_rows = #flash.empty_rows<fill(-1.000000e+04)>, layout = #flash.layout<thd, bshd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0>, score_type = f16}> : (tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<9x16x2x8xf16>, tensor<3xi32>, index, tensor<2x3xi32>, tensor<2xi64>) -> tensor<?x4x8xf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<5xf32>) -> (), sym_name = "functions"}> ({
  ^bb0(%arg12: tensor<2x4x5x8xbf16>, %arg13: tensor<2x4x5xf32>, %arg14: tensor<5xf32>):
    %3 = "flash.attention"(%arg12, %arg12, %arg12) <{layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>}> ({
    ^bb0(%arg20: f32, %arg21: index, %arg22: index, %arg23: index, %arg24: index):
      %6 = "arith.cmpi"(%arg23, %arg24) <{predicate = 1 : i64}> : (index, index) -> i1
      "flash.yield"(%6) : (i1) -> ()
    }) : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> tensor<2x4x5x8xbf16>
    %4:4 = "flash.attention_grad"(%arg12, %arg12, %arg12, %3, %arg13, %arg12, %arg14, %arg14) <{differentiated_captures = array<i64: 0>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0>}> ({
    ^bb0(%arg15: f32, %arg16: index, %arg17: index, %arg18: index, %arg19: index):
      %5 = "flash.read"(%arg19) <{capture = 0 : i64}> : (index) -> f32
      "flash.yield"(%5) : (f32) -> ()
    }) : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<2x4x5x8xbf16>, tensor<5xf32>, tensor<5xf32>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<5xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x1x2x8xf16>, tensor<9x16x2x8xi8>, tensor<9x2x16xf32>, tensor<9x16x2x8xf8E4M3FN>, tensor<2xf32>, tensor<1x2x1xf32>, tensor<2x3xi32>, tensor<2xi64>) -> (), sym_name = "quantized"}> ({
  ^bb0(%arg4: tensor<2x1x2x8xf16>, %arg5: tensor<9x16x2x8xi8>, %arg6: tensor<9x2x16xf32>, %arg7: tensor<9x16x2x8xf8E4M3FN>, %arg8: tensor<2xf32>, %arg9: tensor<1x2x1xf32>, %arg10: tensor<2x3xi32>, %arg11: tensor<2xi64>):
    %0:2 = "flash.cache_append"(%arg4, %arg5, %arg10, %arg11, %arg6) <{layout = #flash.layout<bshd>}> : (tensor<2x1x2x8xf16>, tensor<9x16x2x8xi8>, tensor<2x3xi32>, tensor<2xi64>, tensor<9x2x16xf32>) -> (tensor<9x16x2x8xi8>, tensor<9x2x16xf32>)
    %1 = "flash.cache_append"(%arg4, %arg7, %arg10, %arg11, %arg8) <{layout = #flash.layout<bshd>}> : (tensor<2x1x2x8xf16>, tensor<9x16x2x8xf8E4M3FN>, tensor<2x3xi32>, tensor<2xi64>, tensor<2xf32>) -> tensor<9x16x2x8xf8E4M3FN>
    %2 = "flash.paged_attention"(%arg4, %0#0, %arg5, %arg10, %arg11, %0#1, %arg9) <{layout = #flash.layout<bshd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1, 1>}> : (tensor<2x1x2x8xf16>, tensor<9x16x2x8xi8>, tensor<9x16x2x8xi8>, tensor<2x3xi32>, tensor<2xi64>, tensor<9x2x16xf32>, tensor<1x2x1xf32>) -> tensor<2x1x2x8xf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (memref<5x2x8xf16>, memref<?x8xf16>, memref<?x2xi32>, memref<2x5xi32>) -> (), sym_name = "padding"}> ({
  ^bb0(%arg0: memref<5x2x8xf16>, %arg1: memref<?x8xf16>, %arg2: memref<?x2xi32>, %arg3: memref<2x5xi32>):
    "flash.unpad"(%arg0, %arg2, %arg1) <{axes = array<i64: 1, 0>}> : (memref<5x2x8xf16>, memref<?x2xi32>, memref<?x8xf16>) -> ()
    "flash.pad"(%arg1, %arg3, %arg0) <{axes = array<i64: 1, 0>}> : (memref<?x8xf16>, memref<2x5xi32>, memref<5x2x8xf16>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

