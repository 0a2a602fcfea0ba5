"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4x5x8xbf16>, tensor<2x5xi1>) -> (), sym_name = "dense"}> ({
  ^bb0(%arg6: tensor<2x4x5x8xbf16>, %arg7: tensor<2x5xi1>):
    %2:2 = "flash.attention"(%arg6, %arg6, %arg6) <{alignment = #flash.align<bottom_right>, cap = 3.000000e+01 : f32, empty_rows = #flash.empty_rows<penalty(-9.984000e+03)>, layout = #flash.layout<bhsd>, mask = #flash.mask<causal>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>, scale = 1.250000e-01 : f32, score_type = bf16, window = #flash.window<left = 3>}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>)
    %3:3 = "flash.attention_grad"(%arg6, %arg6, %arg6, %arg7, %2#0, %2#1, %arg6) <{empty_rows = #flash.empty_rows<nan>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0>, score_type = f16}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x5xi1>, tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>, tensor<2x4x5x8xbf16>) -> (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>)
    %4 = "flash.attention"(%arg6, %arg6, %arg6) <{empty_rows = #flash.empty_rows<fill_then_bias(-1.000000e+09)>, layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>}> : (tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>) -> tensor<2x4x5x8xbf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<3xi32>, index, tensor<2x3xi32>, tensor<2xi64>) -> (), sym_name = "ragged"}> ({
  ^bb0(%arg0: tensor<?x4x8xf16>, %arg1: tensor<9x16x2x8xf16>, %arg2: tensor<3xi32>, %arg3: index, %arg4: tensor<2x3xi32>, %arg5: tensor<2xi64>):
    %0 = "flash.varlen_attention"(%arg0, %arg0, %arg0, %arg2, %arg3, %arg2, %arg3) <{empty_rows = #flash.empty_rows<mean>, layout = #flash.layout<thd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1>, score_type = f16}> {flash.owns_all_rows} : (tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<3xi32>, index, tensor<3xi32>, index) -> tensor<?x4x8xf16>
    %1 = "flash.paged_attention"(%arg0, %arg1, %arg1, %arg2, %arg3, %arg4, %arg5) <{empty_rows = #flash.empty_rows<fill(-1.000000e+04)>, layout = #flash.layout<thd, bshd>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1>, score_type = f16}> : (tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<9x16x2x8xf16>, tensor<3xi32>, index, tensor<2x3xi32>, tensor<2xi64>) -> tensor<?x4x8xf16>
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

