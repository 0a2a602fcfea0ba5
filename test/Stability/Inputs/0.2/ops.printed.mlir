module {
  func.func @dense(%arg0: tensor<2x4x5x8xbf16>, %arg1: tensor<2x5xi1>) {
    %0:2 = flash.attention %arg0, %arg0, %arg0 layout<bhsd> mask<causal> align<bottom_right> window<left = 3> scale(1.250000e-01) cap(3.000000e+01) empty_rows<penalty(-9.984000e+03)> score_type<bf16> : tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16> -> tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>
    %1:3 = flash.attention_grad %arg0, %arg0, %arg0 layout<bhsd> saved(%0#0, %0#1 : tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>) grad_output(%arg0 : tensor<2x4x5x8xbf16>) empty_rows<nan> score_type<f16> key_valid(%arg1 : tensor<2x5xi1>) : tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16> -> tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>
    %2 = flash.attention %arg0, %arg0, %arg0 layout<bhsd> empty_rows<fill_then_bias(-1.000000e+09)> : tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16> -> tensor<2x4x5x8xbf16>
    return
  }
  func.func @ragged(%arg0: tensor<?x4x8xf16>, %arg1: tensor<9x16x2x8xf16>, %arg2: tensor<3xi32>, %arg3: index, %arg4: tensor<2x3xi32>, %arg5: tensor<2xi64>) {
    %0 = flash.varlen_attention %arg0, %arg0, %arg0 layout<thd> queries(%arg2 : tensor<3xi32>, max %arg3) keys(%arg2 : tensor<3xi32>, max %arg3) empty_rows<mean> score_type<f16> {flash.owns_all_rows} : tensor<?x4x8xf16>, tensor<?x4x8xf16>, tensor<?x4x8xf16> -> tensor<?x4x8xf16>
    %1 = flash.paged_attention %arg0, %arg1, %arg1 layout<thd, bshd> queries(%arg2 : tensor<3xi32>, max %arg3) pages(%arg4 : tensor<2x3xi32>, lengths %arg5 : tensor<2xi64>) empty_rows<fill(-1.000000e+04)> score_type<f16> : tensor<?x4x8xf16>, tensor<9x16x2x8xf16>, tensor<9x16x2x8xf16> -> tensor<?x4x8xf16>
    return
  }
  func.func @functions(%arg0: tensor<2x4x5x8xbf16>, %arg1: tensor<2x4x5xf32>, %arg2: tensor<5xf32>) {
    %0 = flash.attention %arg0, %arg0, %arg0 layout<bhsd> : tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16> -> tensor<2x4x5x8xbf16> functions(%s, %b, %h, %i, %j) {
      %2 = arith.cmpi ne, %i, %j : index
      flash.yield %2 : i1
    }
    %1:4 = flash.attention_grad %arg0, %arg0, %arg0 layout<bhsd> saved(%0, %arg1 : tensor<2x4x5x8xbf16>, tensor<2x4x5xf32>) grad_output(%arg0 : tensor<2x4x5x8xbf16>) captures(%arg2 : tensor<5xf32>) grad_captures([0] into %arg2 : tensor<5xf32>) : tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16> -> tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<5xf32> functions(%s, %b, %h, %i, %j) {
      %2 = flash.read 0[%j] : f32
      flash.yield %2 : f32
    }
    return
  }
  func.func @quantized(%arg0: tensor<2x1x2x8xf16>, %arg1: tensor<9x16x2x8xi8>, %arg2: tensor<9x2x16xf32>, %arg3: tensor<9x16x2x8xf8E4M3FN>, %arg4: tensor<2xf32>, %arg5: tensor<1x2x1xf32>, %arg6: tensor<2x3xi32>, %arg7: tensor<2xi64>) {
    %0:2 = flash.cache_append %arg0, %arg1 layout<bshd> scales_into(%arg2 : tensor<9x2x16xf32>) pages(%arg6 : tensor<2x3xi32>, lengths %arg7 : tensor<2xi64>) : tensor<2x1x2x8xf16>, tensor<9x16x2x8xi8> -> tensor<9x16x2x8xi8>, tensor<9x2x16xf32>
    %1 = flash.cache_append %arg0, %arg3 layout<bshd> scale(%arg4 : tensor<2xf32>) pages(%arg6 : tensor<2x3xi32>, lengths %arg7 : tensor<2xi64>) : tensor<2x1x2x8xf16>, tensor<9x16x2x8xf8E4M3FN> -> tensor<9x16x2x8xf8E4M3FN>
    %2 = flash.paged_attention %arg0, %0#0, %arg1 layout<bshd> pages(%arg6 : tensor<2x3xi32>, lengths %arg7 : tensor<2xi64>) key_scale(%0#1 : tensor<9x2x16xf32>) value_scale(%arg5 : tensor<1x2x1xf32>) : tensor<2x1x2x8xf16>, tensor<9x16x2x8xi8>, tensor<9x16x2x8xi8> -> tensor<2x1x2x8xf16>
    return
  }
  func.func @padding(%arg0: memref<5x2x8xf16>, %arg1: memref<?x8xf16>, %arg2: memref<?x2xi32>, %arg3: memref<2x5xi32>) {
    flash.unpad %arg0, %arg2 axes [1, 0] into(%arg1 : memref<?x8xf16>) : memref<5x2x8xf16>, memref<?x2xi32>
    flash.pad %arg1, %arg3 axes [1, 0] into(%arg0 : memref<5x2x8xf16>) : memref<?x8xf16>, memref<2x5xi32>
    return
  }
}

