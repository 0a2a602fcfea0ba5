// Every op, clause and attribute of release 0.1. Never edit this file.
!x = tensor<2x4x5x8xf32>
!lse = tensor<2x4x5xf32>
!matrix = tensor<2x4x5x5xf32>
!tokens = tensor<?x4x8xf16>
!token_lse = tensor<4x?xf32>
!pool = tensor<9x16x2x8xf16>

func.func @attributes(%q: tensor<?x2x4x8xbf16>, %k: tensor<2x2x8x?xbf16>, %v: tensor<2x2x?x16xbf16>, %x: !x) {
  %0 = flash.attention %q, %k, %v layout<query = sbhd, key = bhds, value = bhsd, result = bshd>
      mask<causal> align<bottom_right> window<left = 3> scale(0.125) cap(30.0) empty_rows<fill(-1.0e9)>
      : tensor<?x2x4x8xbf16>, tensor<2x2x8x?xbf16>, tensor<2x2x?x16xbf16> -> tensor<2x?x4x16xbf16>
  %1 = flash.attention %x, %x, %x layout<bhsd> mask<none> align<top_left> window<right = 2> empty_rows<zero> : !x, !x, !x -> !x
  %2 = flash.attention %x, %x, %x layout<bshd> window<left = 1, right = 0> empty_rows<mean> : !x, !x, !x -> !x
  %3 = flash.attention %x, %x, %x layout<sbhd> empty_rows<penalty(-10000.0)> : !x, !x, !x -> !x
  return {stored = [#flash.mask<none>, #flash.mask<causal>, #flash.align<top_left>, #flash.align<bottom_right>]}
}

func.func @operands(%q: !x, %k: !x, %v: !x, %scale: tensor<f32>, %slopes: tensor<1x4xf32>,
                    %bias: tensor<1x4x5x5xf32>, %sinks: tensor<4xf32>, %offsets: tensor<2xi64>,
                    %query_valid: tensor<2x5xi1>, %key_valid: tensor<2x5xi1>,
                    %query_ids: tensor<2x5xi32>, %key_ids: tensor<2x5xi32>, %mask: tensor<2x1x5x5xi1>,
                    %seed: tensor<2xi64>, %head: index, %y0: !x, %lse0: !lse, %p0: !matrix,
                    %dy: !x, %dlse: !lse, %dq0: !x, %dk0: !x, %dv0: !x,
                    %dbias0: tensor<1x4x5x5xf32>, %dsinks0: tensor<4xf32>) {
  %y, %lse, %p = flash.attention %q, %k, %v layout<bhsd>
      runtime_scale(%scale : tensor<f32>) slopes(%slopes : tensor<1x4xf32>)
      bias(%bias : tensor<1x4x5x5xf32>) sinks(%sinks : tensor<4xf32>) offsets(%offsets : tensor<2xi64>)
      query_valid(%query_valid : tensor<2x5xi1>) key_valid(%key_valid : tensor<2x5xi1>)
      query_segments(%query_ids : tensor<2x5xi32>) key_segments(%key_ids : tensor<2x5xi32>)
      boolean_mask(%mask : tensor<2x1x5x5xi1>) dropout(0.25, seed %seed : tensor<2xi64>) first_head(%head)
      into(%y0 : !x) lse_into(%lse0 : !lse) probabilities_into(%p0 : !matrix)
      : !x, !x, !x -> !x, !lse, !matrix
  %gradients:5 = flash.attention_grad %q, %k, %v layout<bhsd> saved(%y, %lse : !x, !lse)
      grad_output(%dy : !x) grad_lse(%dlse : !lse)
      runtime_scale(%scale : tensor<f32>) slopes(%slopes : tensor<1x4xf32>)
      bias(%bias : tensor<1x4x5x5xf32>) sinks(%sinks : tensor<4xf32>) offsets(%offsets : tensor<2xi64>)
      query_valid(%query_valid : tensor<2x5xi1>) key_valid(%key_valid : tensor<2x5xi1>)
      query_segments(%query_ids : tensor<2x5xi32>) key_segments(%key_ids : tensor<2x5xi32>)
      boolean_mask(%mask : tensor<2x1x5x5xi1>) dropout(0.25, seed %seed : tensor<2xi64>) first_head(%head)
      query_into(%dq0 : !x) key_into(%dk0 : !x) value_into(%dv0 : !x)
      bias_into(%dbias0 : tensor<1x4x5x5xf32>) sinks_into(%dsinks0 : tensor<4xf32>)
      : !x, !x, !x -> !x, !x, !x, tensor<1x4x5x5xf32>, tensor<4xf32>
  %others:3 = flash.attention_grad %q, %k, %v layout<bhsd> saved(%y, %lse : !x, !lse) grad_output(%dy : !x)
      mask<causal> align<bottom_right> window<left = 3> scale(0.125) cap(30.0) empty_rows<mean>
      : !x, !x, !x -> !x, !x, !x
  return
}

func.func @packed(%q: !tokens, %k: !tokens, %v: !tokens, %dy: !tokens, %query_starts: tensor<3xi32>,
                  %max_queries: index, %key_starts: tensor<3xi64>, %max_keys: index, %sinks: tensor<4xf32>) {
  %y, %lse = flash.varlen_attention %q, %k, %v layout<thd>
      queries(%query_starts : tensor<3xi32>, max %max_queries) keys(%key_starts : tensor<3xi64>, max %max_keys)
      mask<causal> align<bottom_right> window<left = 3> scale(0.125) cap(30.0)
      : !tokens, !tokens, !tokens -> !tokens, !token_lse
  %gradients:3 = flash.attention_grad %q, %k, %v layout<thd> saved(%y, %lse : !tokens, !token_lse)
      grad_output(%dy : !tokens)
      queries(%query_starts : tensor<3xi32>, max %max_queries) keys(%key_starts : tensor<3xi64>, max %max_keys)
      : !tokens, !tokens, !tokens -> !tokens, !tokens, !tokens
  %merged:2 = flash.merge outputs(%y, %dy : !tokens, !tokens) lses(%lse, %lse : !token_lse, !token_lse)
      layout<thd> sinks(%sinks : tensor<4xf32>)
  return
}

func.func @paged(%q: !tokens, %new: tensor<?x2x8xf16>, %k: !pool, %v: !pool, %starts: tensor<3xi32>,
                 %max: index, %table: tensor<2x3xi32>, %lengths: tensor<2xi64>) {
  %grown = flash.cache_append %new, %k layout<thd, bshd> starts(%starts : tensor<3xi32>)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>) : tensor<?x2x8xf16>, !pool -> !pool
  %y = flash.paged_attention %q, %grown, %v layout<thd, bshd> queries(%starts : tensor<3xi32>, max %max)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>)
      mask<causal> align<bottom_right> window<left = 3> scale(0.125) cap(30.0)
      : !tokens, !pool, !pool -> !tokens
  return
}

func.func @data_movement(%x: !x {flash.sequence_axis = 2}, %valid: tensor<2x5xi1>) {
  %tokens, %slots, %starts, %longest = flash.index_tokens %valid : tensor<2x5xi1>
  %0 = flash.unpad %x, %tokens axes [0, 2] : !x, tensor<?x2xi32> -> tensor<?x4x8xf32>
  %1 = flash.pad %0, %slots axes [1, 0] : tensor<?x4x8xf32>, tensor<2x5xi32> -> tensor<5x2x4x8xf32>
  %2 = flash.repeat_kv %x axis 1 times 3 : !x -> tensor<2x12x5x8xf32>
  return
}

func.func @buffers(%x: memref<2x4x5x8xf32>, %y: memref<2x4x5x8xf32>, %stream: !llvm.ptr {flash.stream},
                   %workspace: memref<?xi8> {flash.workspace}) {
  flash.attention %x, %x, %x layout<bhsd> into(%y : memref<2x4x5x8xf32>)
      : memref<2x4x5x8xf32>, memref<2x4x5x8xf32>, memref<2x4x5x8xf32>
  return
}
