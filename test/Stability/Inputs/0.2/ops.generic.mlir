"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4x5x8xbf16>, tensor<2x5xi1>) -> (), sym_name = "dense"}> ({
  ^bb0(%arg19: tensor<2x4x5x8xbf16>, %arg20: tensor<2x5xi1>):
    %6:2 = "flash.attention"(%arg19, %arg19, %arg19) <{alignment = #flash.align<bottom_right>, cap = 3.000000e+01 : f32, empty_rows = #flash.empty_rows<penalty(-9.984000e+03)>, layout = #flash.layout<bhsd>, mask = #flash.mask<causal>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>, scale = 1.250000e-01 : f32, score_type = bf16, window = #flash.window<left = 3>}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>)
    %7:3 = "flash.attention_grad"(%arg19, %arg19, %arg19, %arg20, %6#0, %6#1, %arg19) <{empty_rows = #flash.empty_rows<nan>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0>, score_type = f16}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x5xi1>, tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<2x4x5x8xbf16>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>)
    %8 = "flash.attention"(%arg19, %arg19, %arg19) <{empty_rows = #flash.empty_rows<fill_then_bias(-1.000000e+09)>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> tensor<2x4x5x8xbf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<3xi32>, index, tensor<2x3xi32>, tensor<2xi64>) -> (), sym_name = "ragged"}> ({
  ^bb0(%arg13: tensor<?x4x8xf16>, %arg14: tensor<9x16x2x8xf16>, %arg15: tensor<3xi32>, %arg16: index, %arg17: tensor<2x3xi32>, %arg18: tensor<2xi64>):
    %4 = "flash.varlen_attention"(%arg13, %arg13, %arg13, %arg15, %arg16, %arg15, %arg16) <{empty_rows = #flash.empty_rows<mean>, layout = #flash.layout<thd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0>, score_type = f16}> {flash.owns_all_rows} : (tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<3xi32>, index, tensor<3xi32>, index) -> tensor<?x4x8xf16>
    %5 = "flash.paged_attention"(%arg13, %arg14, %arg14, %arg15, %arg16, %arg17, %arg18) <{empty_rows = #flash.empty_rows<fill(-1.000000e+04)>, layout = #flash.layout<thd, bshd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0>, score_type = f16}> : (tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<9x16x2x8xf16>, tensor<3xi32>, index, tensor<2x3xi32>, tensor<2xi64>) -> tensor<?x4x8xf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<5xf32>) -> (), sym_name = "functions"}> ({
  ^bb0(%arg0: tensor<2x4x5x8xbf16>, %arg1: tensor<2x4x5xf32>, %arg2: tensor<5xf32>):
    %0 = "flash.attention"(%arg0, %arg0, %arg0) <{layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>}> ({
    ^bb0(%arg8: f32, %arg9: index, %arg10: index, %arg11: index, %arg12: index):
      %3 = "arith.cmpi"(%arg11, %arg12) <{predicate = 1 : i64}> : (index, index) -> i1
      "flash.yield"(%3) : (i1) -> ()
    }) : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> tensor<2x4x5x8xbf16>
    %1:4 = "flash.attention_grad"(%arg0, %arg0, %arg0, %0, %arg1, %arg0, %arg2, %arg2) <{differentiated_captures = array<i64: 0>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1>}> ({
    ^bb0(%arg3: f32, %arg4: index, %arg5: index, %arg6: index, %arg7: index):
      %2 = "flash.read"(%arg7) <{capture = 0 : i64}> : (index) -> f32
      "flash.yield"(%2) : (f32) -> ()
    }) : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<2x4x5x8xbf16>, tensor<5xf32>, tensor<5xf32>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<5xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

