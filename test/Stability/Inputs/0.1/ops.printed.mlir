module {
  func.func @attributes(%arg0: tensor<?x2x4x8xbf16>, %arg1: tensor<2x2x8x?xbf16>, %arg2: tensor<2x2x?x16xbf16>, %arg3: tensor<2x4x5x8xf32>) {
    %0 = flash.attention %arg0, %arg1, %arg2 layout<query = sbhd, key = bhds, value = bhsd, result = bshd> mask<causal> align<bottom_right> window<left = 3> scale(1.250000e-01) cap(3.000000e+01) empty_rows<fill(-1.000000e+09)> : tensor<?x2x4x8xbf16>, tensor<2x2x8x?xbf16>, tensor<2x2x?x16xbf16> -> tensor<2x?x4x16xbf16>
    %1 = flash.attention %arg3, %arg3, %arg3 layout<bhsd> window<right = 2> empty_rows<zero> : tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32> -> tensor<2x4x5x8xf32>
    %2 = flash.attention %arg3, %arg3, %arg3 layout<bshd> window<left = 1, right = 0> empty_rows<mean> : tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32> -> tensor<2x4x5x8xf32>
    %3 = flash.attention %arg3, %arg3, %arg3 layout<sbhd> empty_rows<penalty(-1.000000e+04)> : tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32> -> tensor<2x4x5x8xf32>
    return {stored = [#flash.mask<none>, #flash.mask<causal>, #flash.align<top_left>, #flash.align<bottom_right>]}
  }
  func.func @operands(%arg0: tensor<2x4x5x8xf32>, %arg1: tensor<2x4x5x8xf32>, %arg2: tensor<2x4x5x8xf32>, %arg3: tensor<f32>, %arg4: tensor<1x4xf32>, %arg5: tensor<1x4x5x5xf32>, %arg6: tensor<4xf32>, %arg7: tensor<2xi64>, %arg8: tensor<2x5xi1>, %arg9: tensor<2x5xi1>, %arg10: tensor<2x5xi32>, %arg11: tensor<2x5xi32>, %arg12: tensor<2x1x5x5xi1>, %arg13: tensor<2xi64>, %arg14: index, %arg15: tensor<2x4x5x8xf32>, %arg16: tensor<2x4x5xf32>, %arg17: tensor<2x4x5x5xf32>, %arg18: tensor<2x4x5x8xf32>, %arg19: tensor<2x4x5xf32>, %arg20: tensor<2x4x5x8xf32>, %arg21: tensor<2x4x5x8xf32>, %arg22: tensor<2x4x5x8xf32>, %arg23: tensor<1x4x5x5xf32>, %arg24: tensor<4xf32>) {
    %0:3 = flash.attention %arg0, %arg1, %arg2 layout<bhsd> runtime_scale(%arg3 : tensor<f32>) slopes(%arg4 : tensor<1x4xf32>) bias(%arg5 : tensor<1x4x5x5xf32>) sinks(%arg6 : tensor<4xf32>) offsets(%arg7 : tensor<2xi64>) query_valid(%arg8 : tensor<2x5xi1>) key_valid(%arg9 : tensor<2x5xi1>) query_segments(%arg10 : tensor<2x5xi32>) key_segments(%arg11 : tensor<2x5xi32>) boolean_mask(%arg12 : tensor<2x1x5x5xi1>) dropout(2.500000e-01, seed %arg13 : tensor<2xi64>) first_head(%arg14) into(%arg15 : tensor<2x4x5x8xf32>) lse_into(%arg16 : tensor<2x4x5xf32>) probabilities_into(%arg17 : tensor<2x4x5x5xf32>) : tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32> -> tensor<2x4x5x8xf32>, tensor<2x4x5xf32>, tensor<2x4x5x5xf32>
    %1:5 = flash.attention_grad %arg0, %arg1, %arg2 layout<bhsd> saved(%0#0, %0#1 : tensor<2x4x5x8xf32>, tensor<2x4x5xf32>) grad_output(%arg18 : tensor<2x4x5x8xf32>) grad_lse(%arg19 : tensor<2x4x5xf32>) runtime_scale(%arg3 : tensor<f32>) slopes(%arg4 : tensor<1x4xf32>) bias(%arg5 : tensor<1x4x5x5xf32>) sinks(%arg6 : tensor<4xf32>) offsets(%arg7 : tensor<2xi64>) query_valid(%arg8 : tensor<2x5xi1>) key_valid(%arg9 : tensor<2x5xi1>) query_segments(%arg10 : tensor<2x5xi32>) key_segments(%arg11 : tensor<2x5xi32>) boolean_mask(%arg12 : tensor<2x1x5x5xi1>) dropout(2.500000e-01, seed %arg13 : tensor<2xi64>) first_head(%arg14) query_into(%arg20 : tensor<2x4x5x8xf32>) key_into(%arg21 : tensor<2x4x5x8xf32>) value_into(%arg22 : tensor<2x4x5x8xf32>) bias_into(%arg23 : tensor<1x4x5x5xf32>) sinks_into(%arg24 : tensor<4xf32>) : tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32> -> tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<1x4x5x5xf32>, tensor<4xf32>
    %2:3 = flash.attention_grad %arg0, %arg1, %arg2 layout<bhsd> saved(%0#0, %0#1 : tensor<2x4x5x8xf32>, tensor<2x4x5xf32>) grad_output(%arg18 : tensor<2x4x5x8xf32>) mask<causal> align<bottom_right> window<left = 3> scale(1.250000e-01) cap(3.000000e+01) empty_rows<mean> : tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32> -> tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>, tensor<2x4x5x8xf32>
    return
  }
  func.func @packed(%arg0: tensor<?x4x8xf16>, %arg1: tensor<?x4x8xf16>, %arg2: tensor<?x4x8xf16>, %arg3: tensor<?x4x8xf16>, %arg4: tensor<3xi32>, %arg5: index, %arg6: tensor<3xi64>, %arg7: index, %arg8: tensor<4xf32>) {
    %0:2 = flash.varlen_attention %arg0, %arg1, %arg2 layout<thd> queries(%arg4 : tensor<3xi32>, max %arg5) keys(%arg6 : tensor<3xi64>, max %arg7) mask<causal> align<bottom_right> window<left = 3> scale(1.250000e-01) cap(3.000000e+01) : tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16> -> tensor<?x4x8xf16>, tensor<4x?xf32>
    %1:3 = flash.attention_grad %arg0, %arg1, %arg2 layout<thd> saved(%0#0, %0#1 : tensor<?x4x8xf16>, tensor<4x?xf32>) grad_output(%arg3 : tensor<?x4x8xf16>) queries(%arg4 : tensor<3xi32>, max %arg5) keys(%arg6 : tensor<3xi64>, max %arg7) : tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16> -> tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16>
    %output, %lse = flash.merge outputs(%0#0, %arg3 : tensor<?x4x8xf16>, tensor<?x4x8xf16>) lses(%0#1, %0#1 : tensor<4x?xf32>, tensor<4x?xf32>) layout<thd> sinks(%arg8 : tensor<4xf32>)
    return
  }
  func.func @paged(%arg0: tensor<?x4x8xf16>, %arg1: tensor<?x2x8xf16>, %arg2: tensor<9x16x2x8xf16>, %arg3: tensor<9x16x2x8xf16>, %arg4: tensor<3xi32>, %arg5: index, %arg6: tensor<2x3xi32>, %arg7: tensor<2xi64>) {
    %0 = flash.cache_append %arg1, %arg2 layout<thd, bshd> starts(%arg4 : tensor<3xi32>) pages(%arg6 : tensor<2x3xi32>, lengths %arg7 : tensor<2xi64>) : tensor<?x2x8xf16>, tensor<9x16x2x8xf16> -> tensor<9x16x2x8xf16>
    %1 = flash.paged_attention %arg0, %0, %arg3 layout<thd, bshd> queries(%arg4 : tensor<3xi32>, max %arg5) pages(%arg6 : tensor<2x3xi32>, lengths %arg7 : tensor<2xi64>) mask<causal> align<bottom_right> window<left = 3> scale(1.250000e-01) cap(3.000000e+01) : tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<9x16x2x8xf16> -> tensor<?x4x8xf16>
    return
  }
  func.func @data_movement(%arg0: tensor<2x4x5x8xf32> {flash.sequence_axis = 2 : i64}, %arg1: tensor<2x5xi1>) {
    %tokens, %slots, %starts, %longest = flash.index_tokens %arg1 : tensor<2x5xi1>
    %0 = flash.unpad %arg0, %tokens axes [0, 2] : tensor<2x4x5x8xf32>, tensor<?x2xi32> -> tensor<?x4x8xf32>
    %1 = flash.pad %0, %slots axes [1, 0] : tensor<?x4x8xf32>, tensor<2x5xi32> -> tensor<5x2x4x8xf32>
    %2 = flash.repeat_kv %arg0 axis 1 times 3 : tensor<2x4x5x8xf32> -> tensor<2x12x5x8xf32>
    return
  }
  func.func @buffers(%arg0: memref<2x4x5x8xf32>, %arg1: memref<2x4x5x8xf32>, %arg2: !llvm.ptr {flash.stream}, %arg3: memref<?xi8> {flash.workspace}) {
    flash.attention %arg0, %arg0, %arg0 layout<bhsd> into(%arg1 : memref<2x4x5x8xf32>) : memref<2x4x5x8xf32>, memref<2x4x5x8xf32>, memref<2x4x5x8xf32>
    return
  }
}

