// RUN: flash-opt %s --split-input-file --verify-diagnostics

func.func @one_kind(%q: tensor<1x2x3x4xf32>, %k: memref<1x2x3x4xf32>) {
  // expected-error@+1 {{cannot mix tensors and memrefs: query is 'tensor<1x2x3x4xf32>', but key is 'memref<1x2x3x4xf32>'}}
  %0 = flash.attention %q, %k, %q layout<bhsd> : tensor<1x2x3x4xf32>, memref<1x2x3x4xf32>, tensor<1x2x3x4xf32> -> tensor<1x2x3x4xf32>
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @results_count(%x: !x) {
  // expected-error@+1 {{returns an output and perhaps its lse and probabilities, not 4 results}}
  %0:4 = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x, !x, !x, !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @results_destination(%x: !x) {
  // expected-error@+1 {{returns 'tensor<?x4x5x8xf32>' in a destination of type 'tensor<2x4x5x8xf32>'}}
  %0 = flash.attention %x, %x, %x layout<bhsd> into(%x : !x) : !x, !x, !x -> tensor<?x4x5x8xf32>
  return
}

// -----

!m = memref<2x4x5x8xf32>
func.func @results_buffers(%x: !m) {
  // expected-error@+1 {{on memrefs needs 'into', and has no results}}
  flash.attention %x, %x, %x layout<bhsd> : !m, !m, !m
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @element_type(%x: !x, %k: tensor<2x4x5x8xf16>, %v: tensor<2x4x5x8xf16>) {
  // expected-error@+1 {{query holds 'f32', but key holds 'f16'}}
  %0 = flash.attention %x, %k, %v layout<bhsd> : !x, tensor<2x4x5x8xf16>, tensor<2x4x5x8xf16> -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @element_type_lse(%x: !x) {
  // expected-error@+1 {{lse must hold 'f32', not 'f16'}}
  %0:2 = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x, tensor<2x4x5xf16>
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @layout_letters(%x: !x) {
  // expected-error@+1 {{layout 'bhss' is no permutation of bhsd or thd}}
  %0 = flash.attention %x, %x, %x layout<bhss> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @layout_rank_packed(%x: !x) {
  // expected-error@+1 {{query has layout thd, but its tokens are not packed}}
  %0 = flash.attention %x, %x, %x layout<thd> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @layout_rank(%x: !x, %k: tensor<4x5x8xf32>, %v: tensor<4x5x8xf32>) {
  // expected-error@+1 {{key must have rank 4, but is 'tensor<4x5x8xf32>'}}
  %0 = flash.attention %x, %k, %v layout<bhsd> : !x, tensor<4x5x8xf32>, tensor<4x5x8xf32> -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @same_size_width(%x: !x, %k: tensor<2x4x5x16xf32>, %v: tensor<2x4x5x16xf32>) {
  // expected-error@+1 {{key width is 8 in query, but 16 in key}}
  %0 = flash.attention %x, %k, %v layout<bhsd> : !x, tensor<2x4x5x16xf32>, tensor<2x4x5x16xf32> -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @same_size_keys(%x: !x, %k: tensor<2x4x6x8xf32>, %v: tensor<2x4x7x8xf32>) {
  // expected-error@+1 {{key count is 6 in key, but 7 in value}}
  %0 = flash.attention %x, %k, %v layout<bhsd> : !x, tensor<2x4x6x8xf32>, tensor<2x4x7x8xf32> -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @same_size_result(%x: !x) {
  // expected-error@+1 {{query count is 5 in query, but 6 in output}}
  %0 = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> tensor<2x4x6x8xf32>
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @same_size_bias(%x: !x, %b: tensor<1x2x1x5xf32>) {
  // expected-error@+1 {{query head count is 4 in query, but 2 in bias}}
  %0 = flash.attention %x, %x, %x layout<bhsd> bias(%b : tensor<1x2x1x5xf32>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @head_groups_uneven(%x: !x, %k: tensor<2x3x5x8xf32>, %v: tensor<2x3x5x8xf32>) {
  // expected-error@+1 {{cannot share 3 key heads evenly among 4 query heads}}
  %0 = flash.attention %x, %k, %v layout<bhsd> : !x, tensor<2x3x5x8xf32>, tensor<2x3x5x8xf32> -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @one_scale(%x: !x, %s: tensor<f32>) {
  // expected-error@+1 {{has both a scale of 5.000000e-01 and a runtime_scale}}
  %0 = flash.attention %x, %x, %x layout<bhsd> scale(0.5) runtime_scale(%s : tensor<f32>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @one_scale_finite(%x: !x) {
  // expected-error@+1 {{scale must be finite, but is nan}}
  %0 = flash.attention %x, %x, %x layout<bhsd> scale(0x7FC00000) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @positive_cap(%x: !x) {
  // expected-error@+1 {{cap must be positive and finite, but is -1.000000e+00}}
  %0 = flash.attention %x, %x, %x layout<bhsd> cap(-1.0) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @one_offset(%x: !x, %o: tensor<2xi32>) {
  // expected-error@+1 {{has both offsets and align<bottom_right>}}
  %0 = flash.attention %x, %x, %x layout<bhsd> align<bottom_right> offsets(%o : tensor<2xi32>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @segment_pair(%x: !x, %s: tensor<2x5xi32>) {
  // expected-error@+1 {{needs query_segments and key_segments together}}
  %0 = flash.attention %x, %x, %x layout<bhsd> key_segments(%s : tensor<2x5xi32>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @segment_pair_types(%x: !x, %a: tensor<2x5xi32>, %b: tensor<2x5xi64>) {
  // expected-error@+1 {{query_segments holds 'i32', but key_segments holds 'i64'}}
  %0 = flash.attention %x, %x, %x layout<bhsd> query_segments(%a : tensor<2x5xi32>) key_segments(%b : tensor<2x5xi64>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @window_sides(%x: !x) {
  // expected-error@+1 {{a window cannot reach -1 keys; leave an open side out}}
  %0 = flash.attention %x, %x, %x layout<bhsd> window<left = -1> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @hidden_score(%x: !x) {
  // expected-error@+1 {{must be finite and at most -9984, but is -1.000000e+02}}
  %0 = flash.attention %x, %x, %x layout<bhsd> empty_rows<fill(-100.0)> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @hidden_score_missing(%x: !x) {
  // expected-error@+1 {{penalty needs a score for hidden keys}}
  %0 = flash.attention %x, %x, %x layout<bhsd> empty_rows<penalty> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @addressing_dense(%x: !x) {
  // expected-error@+1 {{needs 'queries', 'keys' or both}}
  %0 = flash.varlen_attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @addressing_pages(%x: !x) {
  // expected-error@+1 {{needs 'pages'}}
  %0 = flash.paged_attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x
  return
}

// -----

!y = tensor<9x4x8xf32>
func.func @same_size_starts(%x: !y, %s: tensor<3xi32>, %t: tensor<4xi32>) {
  %c6 = arith.constant 6 : index
  // expected-error@+1 {{batch size is 2 in query_starts, but 3 in key_starts}}
  %0 = flash.varlen_attention %x, %x, %x layout<thd>
      queries(%s : tensor<3xi32>, max %c6) keys(%t : tensor<4xi32>, max %c6) : !y, !y, !y -> !y
  return
}

// -----

!y = tensor<9x4x8xf32>
func.func @covers_bound(%x: !y, %s: tensor<3xi32>, %v: tensor<2x5xi1>) {
  %c6 = arith.constant 6 : index
  // expected-error@+1 {{key count may reach 6, but is 5 in key_valid}}
  %0 = flash.varlen_attention %x, %x, %x layout<thd> key_valid(%v : tensor<2x5xi1>)
      queries(%s : tensor<3xi32>, max %c6) keys(%s : tensor<3xi32>, max %c6) : !y, !y, !y -> !y
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @score_type(%x: !x) {
  // expected-error@+1 {{attribute 'score_type' failed to satisfy constraint}}
  %0 = flash.attention %x, %x, %x layout<bhsd> score_type<f32> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @window_beyond_i64(%x: !x) {
  // expected-error@+2 {{integer value too large}}
  // expected-error@+1 {{parameter 'left'}}
  %0 = flash.attention %x, %x, %x layout<bhsd> window<left = 9223372036854775808> : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!y = tensor<9x4x8xf32>
func.func @token_axes(%x: !x, %t: tensor<9x2xi32>) {
  // expected-error@+1 {{axes must be two different ones of the 4 that the padded tensor has, but are [0, 4]}}
  %0 = flash.unpad %x, %t axes [0, 4] : !x, tensor<9x2xi32> -> !y
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!y = tensor<9x4x8xf32>
func.func @token_shape_unpad(%x: !x, %t: tensor<9x2xi32>) {
  // expected-error@+1 {{result must be 'tensor<9x5x8xf32>', but is 'tensor<9x4x8xf32>'}}
  %0 = flash.unpad %x, %t : !x, tensor<9x2xi32> -> !y
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!y = tensor<9x4x8xf32>
func.func @token_shape_pad(%x: !y, %s: tensor<2x5xi32>) {
  // expected-error@+1 {{result must be 'tensor<2x5x4x8xf32>', but is 'tensor<2x4x5x8xf32>'}}
  %0 = flash.pad %x, %s : !y, tensor<2x5xi32> -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @repeat_shape(%x: !x) {
  // expected-error@+1 {{result must be 'tensor<2x8x5x8xf32>', but is 'tensor<2x4x5x8xf32>'}}
  %0 = flash.repeat_kv %x axis 1 times 2 : !x -> !x
  return
}

// -----

!y = tensor<9x4x8xf32>
func.func @parts(%x: !y, %l: tensor<4x9xf32>) {
  // expected-error@+1 {{needs one or more outputs and an lse for each, not 2 and 1}}
  %0:2 = flash.merge outputs(%x, %x : !y, !y) lses(%l : tensor<4x9xf32>) layout<thd>
  return
}

// -----

!y = tensor<9x4x8xf32>
func.func @part_shape(%x: !y, %l: tensor<9x4xf32>) {
  // expected-error@+1 {{lse must be 'tensor<4x9xf32>', but is 'tensor<9x4xf32>'}}
  %0:2 = flash.merge outputs(%x : !y) lses(%l : tensor<9x4xf32>) layout<thd>
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!y = tensor<9x4x8xf32>
func.func @layout_rank_append(%x: !y, %c: !x, %t: tensor<2x3xi32>, %n: tensor<2xi32>) {
  // expected-error@+1 {{tokens of layout thd need starts}}
  %0 = flash.cache_append %x, %c layout<thd, bhsd>
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !y, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!y = tensor<9x4x8xf32>
func.func @same_size_append(%x: !y, %c: !x, %t: tensor<2x3xi32>, %n: tensor<2xi32>, %s: tensor<3xi32>) {
  // expected-error@+1 {{head count is 4 in the tokens, but 5 in cache}}
  %0 = flash.cache_append %x, %c layout<thd, bshd> starts(%s : tensor<3xi32>)
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !y, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @element_type_cache(%x: !x, %k: !i8) {
  // expected-error@+1 {{key holds 'i8', but value holds 'f32'}}
  %0 = flash.attention %x, %k, %x layout<bhsd> : !x, !i8, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @scales_of_floats(%x: !x, %s: tensor<1x4x1xf32>) {
  // expected-error@+1 {{takes scales for keys and values of 8 bits, not of 'f32'}}
  %0 = flash.attention %x, %x, %x layout<bhsd> key_scale(%s : tensor<1x4x1xf32>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @same_size_scales(%x: !x, %k: !i8, %s: tensor<2x5x4xf32>) {
  // expected-error@+1 {{key head count is 4 in key, but 5 in value_scale}}
  %0 = flash.attention %x, %k, %k layout<bhsd> value_scale(%s : tensor<2x5x4xf32>) : !x, !i8, !i8 -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @wide_keys(%x: !x, %k: !i8, %lse: tensor<2x4x5xf32>) {
  // expected-error@+1 {{has no gradient for keys of 'i8'}}
  %0:3 = flash.attention_grad %x, %k, %k layout<bhsd> saved(%x, %lse : !x, tensor<2x4x5xf32>)
      grad_output(%x : !x) : !x, !i8, !i8 -> !x, !x, !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @element_type_append(%x: !x, %k: !i8, %t: tensor<2x3xi32>, %n: tensor<2xi32>) {
  // expected-error@+1 {{cannot write 'i8' into a cache of 'f32'}}
  %0 = flash.cache_append %k, %x layout<bhsd>
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !i8, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @scales_of_a_copy(%x: !x, %s: tensor<4xf32>, %t: tensor<2x3xi32>, %n: tensor<2xi32>) {
  // expected-error@+1 {{copies 'f32', and so takes no scale}}
  %0 = flash.cache_append %x, %x layout<bhsd> scale(%s : tensor<4xf32>)
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @scales_twice(%x: !x, %k: !i8, %s: tensor<4xf32>, %t: tensor<2x3xi32>, %n: tensor<2xi32>) {
  // expected-error@+1 {{at most one of 'scale' and 'scales_into'}}
  %0 = flash.cache_append %x, %k layout<bhsd> scale(%s : tensor<4xf32>) scale(%s : tensor<4xf32>)
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !x, !i8 -> !i8
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @scales_in_the_wrong_clause(%x: !x, %k: !i8, %s: tensor<1x4x1xf32>, %t: tensor<2x3xi32>, %n: tensor<2xi32>) {
  // expected-error@+1 {{'scale' cannot take 'tensor<1x4x1xf32>'}}
  %0 = flash.cache_append %x, %k layout<bhsd> scale(%s : tensor<1x4x1xf32>)
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !x, !i8 -> !i8
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!i8 = tensor<2x4x5x8xi8>
func.func @same_size_pools(%x: !x, %k: !i8, %s: tensor<2x5x4xf32>, %t: tensor<2x3xi32>, %n: tensor<2xi32>) {
  // expected-error@+1 {{scales must be 'tensor<2x4x5xf32>'}}
  %0:2 = flash.cache_append %x, %k layout<bhsd> scales_into(%s : tensor<2x5x4xf32>)
      pages(%t : tensor<2x3xi32>, lengths %n : tensor<2xi32>) : !x, !i8 -> !i8, tensor<2x5x4xf32>
  return
}

// -----

func.func @one_kind_unpad(%x: memref<2x4xf32>, %t: memref<3x2xi32>) {
  // expected-error@+1 {{needs tensors and a result, or memrefs and 'into'}}
  flash.unpad %x, %t : memref<2x4xf32>, memref<3x2xi32>
  return
}
