// Each function runs through the runtime and decomposed, and the two must agree.
// RUN: flash-run -O0 --seed 1 --check %s --entry layouts
// RUN: flash-run -O0 --seed 1 --check %s --entry scores
// RUN: flash-run -O0 --seed 1 --check %s --entry visibility
// RUN: flash-run -O0 --seed 1 --check %s --entry empty_rows
// RUN: flash-run -O0 --seed 1 --check %s --entry dynamic --shape 2x6x9x8 --shape 2x2x4x8 --shape 2x1x9x4
// RUN: flash-run -O0 --seed 1 --check %s --entry dynamic --shape 2x6x9x8 --shape 2x2x0x8 --shape 2x1x9x0
// RUN: flash-run -O0 --seed 1 --check %s --entry dynamic --shape 0x6x9x8 --shape 0x2x4x8 --shape 0x1x9x4
// RUN: flash-run -O0 --seed 1 --check %s --entry packed
// RUN: flash-run -O0 --seed 1 --check %s --entry paged

!q = tensor<2x4x7x8xf32>
!k = tensor<2x2x5x8xf32>
!lse = tensor<2x4x7xf32>

func.func @layouts(%q: tensor<7x2x4x8xf16>, %k: tensor<2x2x8x5xf16>, %v: tensor<3x5x2x2xf16>)
    -> tensor<2x7x4x3xf16> {
  %0 = flash.attention %q, %k, %v layout<query = sbhd, key = bhds, value = dshb, result = bshd>
      : tensor<7x2x4x8xf16>, tensor<2x2x8x5xf16>, tensor<3x5x2x2xf16> -> tensor<2x7x4x3xf16>
  return %0 : tensor<2x7x4x3xf16>
}

func.func @scores(%q: !q, %k: !k, %v: !k, %scale: tensor<f32>, %slopes: tensor<1x4xf32>,
                  %bias: tensor<2x1x7x5xf32>, %sinks: tensor<4xf32>) -> (!q, !lse) {
  %0:2 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right> cap(1.5)
      runtime_scale(%scale : tensor<f32>) slopes(%slopes : tensor<1x4xf32>)
      bias(%bias : tensor<2x1x7x5xf32>) sinks(%sinks : tensor<4xf32>) : !q, !k, !k -> !q, !lse
  return %0#0, %0#1 : !q, !lse
}

func.func @visibility(%q: !q, %k: !k, %v: !k, %queries: tensor<2x7xi1>, %keys: tensor<1x5xi1>,
                      %queryIds: tensor<2x7xi64>, %keyIds: tensor<2x5xi64>,
                      %mask: tensor<1x4x7x5xi1>) -> (!q, !lse, !q, !q, !q) {
  %offsets = arith.constant dense<[-2, 1]> : tensor<2xi32>
  %0:2 = flash.attention %q, %k, %v layout<bhsd> window<left = 2, right = 1>
      offsets(%offsets : tensor<2xi32>) : !q, !k, !k -> !q, !lse
  %1 = flash.attention %q, %k, %v layout<bhsd> query_valid(%queries : tensor<2x7xi1>)
      key_valid(%keys : tensor<1x5xi1>) : !q, !k, !k -> !q
  %2 = flash.attention %q, %k, %v layout<bhsd> query_segments(%queryIds : tensor<2x7xi64>)
      key_segments(%keyIds : tensor<2x5xi64>) : !q, !k, !k -> !q
  %3 = flash.attention %q, %k, %v layout<bhsd> boolean_mask(%mask : tensor<1x4x7x5xi1>)
      : !q, !k, !k -> !q
  return %0#0, %0#1, %1, %2, %3 : !q, !lse, !q, !q, !q
}

// The first two rows see no key. The third sees one, which the bias all but hides.
func.func @empty_rows(%q: !q, %k: !k, %v: !k) -> (!q, !lse, !q, !q) {
  %bias = arith.constant dense<[[[[-1.0e30, 0.0, 0.0, -1.0e30, 0.0]]]]> : tensor<1x1x1x5xf32>
  %0:2 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right> empty_rows<mean>
      : !q, !k, !k -> !q, !lse
  %1 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right>
      empty_rows<fill(-1.0e9)> bias(%bias : tensor<1x1x1x5xf32>) : !q, !k, !k -> !q
  %2 = flash.attention %q, %k, %v layout<bhsd> mask<causal> align<bottom_right>
      empty_rows<penalty(-1.0e30)> bias(%bias : tensor<1x1x1x5xf32>) : !q, !k, !k -> !q
  return %0#0, %0#1, %1, %2 : !q, !lse, !q, !q
}

!any = tensor<?x?x?x?xf32>
func.func @dynamic(%q: !any, %k: !any, %bias: tensor<?x1x?x?xf32>) -> (!any, tensor<?x?x?xf32>) {
  %0:2 = flash.attention %q, %k, %k layout<bhsd> mask<causal> align<bottom_right> empty_rows<mean>
      bias(%bias : tensor<?x1x?x?xf32>) : !any, !any, !any -> !any, tensor<?x?x?xf32>
  return %0#0, %0#1 : !any, tensor<?x?x?xf32>
}

// One sequence has no queries and one no keys. No sequence owns the first and the last row.
!tokens = tensor<11x4x8xf32>
!keys = tensor<2x12x8xf32>
func.func @packed(%q: !tokens, %k: !keys, %v: !keys, %bias: tensor<4x1x6x9xf32>, %old: !tokens,
                  %oldLse: tensor<4x11xf32>, %dense: tensor<4x3x4x8xf32>)
    -> (!tokens, tensor<4x11xf32>, tensor<4x3x4x8xf32>) {
  %queries = arith.constant dense<[1, 4, 4, 8, 10]> : tensor<5xi32>
  %keys = arith.constant dense<[0, 7, 9, 9, 12]> : tensor<5xi64>
  %c4 = arith.constant 4 : index
  %c7 = arith.constant 7 : index
  %0:2 = flash.varlen_attention %q, %k, %v layout<thd, htd> mask<causal> align<bottom_right>
      queries(%queries : tensor<5xi32>, max %c4) keys(%keys : tensor<5xi64>, max %c7)
      bias(%bias : tensor<4x1x6x9xf32>) into(%old : !tokens) lse_into(%oldLse : tensor<4x11xf32>)
      : !tokens, !keys, !keys -> !tokens, tensor<4x11xf32>
  %1 = flash.varlen_attention %dense, %k, %v layout<bshd, htd> keys(%keys : tensor<5xi64>, max %c7)
      : tensor<4x3x4x8xf32>, !keys, !keys -> tensor<4x3x4x8xf32>
  return %0#0, %0#1, %1 : !tokens, tensor<4x11xf32>, tensor<4x3x4x8xf32>
}

// Two sequences share page 4, and unused entries of the table are out of range.
!pool = tensor<6x3x2x8xf32>
func.func @paged(%q: !tokens, %k: !pool, %v: !pool, %new: tensor<3x1x2x8xf32>) -> (!tokens, !pool) {
  %queries = arith.constant dense<[0, 1, 8, 11]> : tensor<4xi32>
  %table = arith.constant dense<[[4, 0, -1], [4, 5, 2], [3, 99, 99]]> : tensor<3x3xi32>
  %lengths = arith.constant dense<[5, 9, 2]> : tensor<3xi32>
  %c7 = arith.constant 7 : index
  %keys = flash.cache_append %new, %k layout<bshd>
      pages(%table : tensor<3x3xi32>, lengths %lengths : tensor<3xi32>)
      : tensor<3x1x2x8xf32>, !pool -> !pool
  %0 = flash.paged_attention %q, %keys, %v layout<thd, bshd> mask<causal> align<bottom_right>
      window<left = 4> queries(%queries : tensor<4xi32>, max %c7)
      pages(%table : tensor<3x3xi32>, lengths %lengths : tensor<3xi32>)
      : !tokens, !pool, !pool -> !tokens
  return %0, %keys : !tokens, !pool
}
