// What release 0.2 adds to the dialect. Once that is out, never edit this file.
!x = tensor<2x4x5x8xbf16>
!lse = tensor<2x4x5xf32>
!tokens = tensor<?x4x8xf16>
!pool = tensor<9x16x2x8xf16>

func.func @dense(%x: !x, %valid: tensor<2x5xi1>) {
  %y, %lse = flash.attention %x, %x, %x layout<bhsd> mask<causal> align<bottom_right> window<left = 3>
      scale(0.125) cap(30.0) empty_rows<penalty(-9984.0)> score_type<bf16> : !x, !x, !x -> !x, !lse
  %0:3 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%y, %lse : !x, !lse) grad_output(%x : !x)
      key_valid(%valid : tensor<2x5xi1>) empty_rows<nan> score_type<f16> : !x, !x, !x -> !x, !x, !x
  %1 = flash.attention %x, %x, %x layout<bhsd> empty_rows<fill_then_bias(-1.0e9)> : !x, !x, !x -> !x
  return
}

func.func @ragged(%q: !tokens, %pool: !pool, %starts: tensor<3xi32>, %max: index,
                  %table: tensor<2x3xi32>, %lengths: tensor<2xi64>) {
  %0 = flash.varlen_attention %q, %q, %q layout<thd> queries(%starts : tensor<3xi32>, max %max)
      keys(%starts : tensor<3xi32>, max %max) empty_rows<mean> score_type<f16> {flash.owns_all_rows}
      : !tokens, !tokens, !tokens -> !tokens
  %1 = flash.paged_attention %q, %pool, %pool layout<thd, bshd> queries(%starts : tensor<3xi32>, max %max)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>) empty_rows<fill(-1.0e4)>
      score_type<f16> : !tokens, !pool, !pool -> !tokens
  return
}

func.func @functions(%x: !x, %lse: !lse, %table: tensor<5xf32>) {
  %y = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    %visible = arith.cmpi ne, %i, %j : index
    flash.yield %visible : i1
  }
  %0:4 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%y, %lse : !x, !lse) grad_output(%x : !x)
      captures(%table : tensor<5xf32>) grad_captures([0] into %table : tensor<5xf32>)
      : !x, !x, !x -> !x, !x, !x, tensor<5xf32> functions(%s, %b, %h, %i, %j) {
    %score = flash.read 0[%j] : f32
    flash.yield %score : f32
  }
  return
}

!bytes = tensor<9x16x2x8xi8>
!scales = tensor<9x2x16xf32>
!floats = tensor<9x16x2x8xf8E4M3FN>
!step = tensor<2x1x2x8xf16>
func.func @quantized(%x: !step, %bytes: !bytes, %scales: !scales, %floats: !floats, %given: tensor<2xf32>,
                     %heads: tensor<1x2x1xf32>, %table: tensor<2x3xi32>, %lengths: tensor<2xi64>) {
  %0:2 = flash.cache_append %x, %bytes layout<bshd> scales_into(%scales : !scales)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>) : !step, !bytes -> !bytes, !scales
  %1 = flash.cache_append %x, %floats layout<bshd> scale(%given : tensor<2xf32>)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>) : !step, !floats -> !floats
  %2 = flash.paged_attention %x, %0#0, %bytes layout<bshd> key_scale(%0#1 : !scales)
      value_scale(%heads : tensor<1x2x1xf32>) pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>)
      : !step, !bytes, !bytes -> !step
  return
}

func.func @padding(%padded: memref<5x2x8xf16>, %packed: memref<?x8xf16>, %tokens: memref<?x2xi32>,
                   %slots: memref<2x5xi32>) {
  flash.unpad %padded, %tokens axes [1, 0] into(%packed : memref<?x8xf16>) : memref<5x2x8xf16>, memref<?x2xi32>
  flash.pad %packed, %slots axes [1, 0] into(%padded : memref<5x2x8xf16>) : memref<?x8xf16>, memref<2x5xi32>
  return
}
