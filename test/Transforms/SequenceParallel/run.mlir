// Outputs and gradients on 2, 3 and 4 ranks match those on one.
// REQUIRES: mpi
// DEFINE: %{compare} = %python %S/Inputs/compare.py %t
// RUN: %{compare} 10 2,3,4 %s --seed 1 --entry grouped -- %mpirun
// RUN: %{compare} 7 2,3,4 %s --seed 2 --entry packed -- %mpirun
// RUN: %{compare} 13 2,3,4 %s --seed 3 --entry every_operand -- %mpirun
// RUN: %{compare} 4 4 %s --seed 4 --entry dynamic --shape 2x3x5x8 --shape 2x9x1x8 -- %mpirun
// RUN: %{compare} 10 2 %s --seed 5 --entry empty_rows -- %mpirun

// 8 heads in 2 groups: whole groups on 2 ranks, split ones on 3, and repeated ones on 4.
// 14 heads in 2 groups: on 4 ranks each group has two ranks, and a slot to spare.
!q8 = tensor<2x24x8x8xf32>
!q14 = tensor<2x24x14x8xf32>
!kv = tensor<2x24x2x8xf32>
func.func @grouped(%q: !q8, %g: !q8, %r: !q14, %h: !q14, %k: !kv, %v: !kv, %seed: tensor<2xi64>)
    -> (!q8, tensor<2x8x24xf32>, !q8, !kv, !kv, !q14, tensor<2x14x24xf32>, !q14, !kv, !kv) {
  %a:2 = flash.attention %q, %k, %v layout<bshd> mask<causal> window<left = 5>
      : !q8, !kv, !kv -> !q8, tensor<2x8x24xf32>
  %da:3 = flash.attention_grad %q, %k, %v layout<bshd> saved(%a#0, %a#1 : !q8, tensor<2x8x24xf32>)
      grad_output(%g : !q8) mask<causal> window<left = 5> : !q8, !kv, !kv -> !q8, !kv, !kv

  %first = arith.constant 3 : index
  %b:2 = flash.attention %r, %k, %v layout<bshd> dropout(0.25, seed %seed : tensor<2xi64>)
      first_head(%first) : !q14, !kv, !kv -> !q14, tensor<2x14x24xf32>
  %db:3 = flash.attention_grad %r, %k, %v layout<bshd> saved(%b#0, %b#1 : !q14, tensor<2x14x24xf32>)
      grad_output(%h : !q14) dropout(0.25, seed %seed : tensor<2xi64>) first_head(%first)
      : !q14, !kv, !kv -> !q14, !kv, !kv
  return %a#0, %a#1, %da#0, %da#1, %da#2, %b#0, %b#1, %db#0, %db#1, %db#2
      : !q8, tensor<2x8x24xf32>, !q8, !kv, !kv, !q14, tensor<2x14x24xf32>, !q14, !kv, !kv
}

// Sequences straddle ranks, one is empty, and the last two tokens belong to none, so they keep what
// the destinations held. The second half unpads a dense batch and pads it again, as XTuner does.
!t = tensor<23x6x8xf32>
!tk = tensor<23x3x8xf32>
!tl = tensor<6x23xf32>
!starts = tensor<5xi32>
!shared = tensor<1x1x12x12xf32>
!padded = tensor<3x7x6x8xf32>
!real = tensor<?x6x8xf32>
func.func @packed(%q: !t, %k: !tk, %v: !tk, %g: !t, %old: !t, %old_lse: !tl, %old_k: !tk,
                  %bias: !shared, %old_bias: !shared, %seed: tensor<2xi64>, %x: !padded,
                  %valid: tensor<3x7xi1>) -> (!t, !tl, !t, !tk, !tk, !shared, !padded) {
  %starts = arith.constant dense<[0, 9, 9, 10, 21]> : !starts
  %max = arith.constant 11 : index
  %out, %lse = flash.varlen_attention %q, %k, %v layout<thd>
      queries(%starts : !starts, max %max) keys(%starts : !starts, max %max) mask<causal>
      bias(%bias : !shared) dropout(0.3, seed %seed : tensor<2xi64>)
      into(%old : !t) lse_into(%old_lse : !tl) : !t, !tk, !tk -> !t, !tl
  %d:4 = flash.attention_grad %q, %k, %v layout<thd> saved(%out, %lse : !t, !tl) grad_output(%g : !t)
      queries(%starts : !starts, max %max) keys(%starts : !starts, max %max) mask<causal>
      bias(%bias : !shared) dropout(0.3, seed %seed : tensor<2xi64>)
      key_into(%old_k : !tk) bias_into(%old_bias : !shared) : !t, !tk, !tk -> !t, !tk, !tk, !shared

  %tokens, %slots, %table, %longest = flash.index_tokens %valid : tensor<3x7xi1>
  %real = flash.unpad %x, %tokens : !padded, tensor<?x2xi32> -> !real
  %mixed = flash.varlen_attention %real, %real, %real layout<thd>
      queries(%table : tensor<4xi32>, max %longest) keys(%table : tensor<4xi32>, max %longest)
      dropout(0.3, seed %seed : tensor<2xi64>) : !real, !real, !real -> !real
  %y = flash.pad %mixed, %slots : !real, tensor<3x7xi32> -> !padded
  return %out, %lse, %d#0, %d#1, %d#2, %d#3, %y : !t, !tl, !t, !tk, !tk, !shared, !padded
}

// No count of ranks divides 5 heads, 7 queries or 11 keys. The second gradient's saved results have
// passed through other ops, so they are exchanged again.
!q = tensor<2x5x7x8xf32>
!k = tensor<2x5x8x11xf32>
!v = tensor<11x2x5x4xf32>
!o = tensor<2x7x5x4xf32>
!l = tensor<2x5x7xf32>
!p = tensor<2x5x7x11xf32>
func.func @every_operand(%q: !q, %k: !k, %v: !v, %g: !o, %gl: !l, %slopes: tensor<1x5xf32>, %bias: !p,
                         %sinks: tensor<5xf32>,
                         %qv: tensor<2x7xi1>, %kv: tensor<2x11xi1>, %qs: tensor<2x7xi32>,
                         %ks: tensor<2x11xi32>, %mask: tensor<1x5x7x11xi1>, %seed: tensor<2xi64>)
    -> (!o, !l, !p, !q, !k, !v, !p, tensor<5xf32>, !o, !q, !k, !v, tensor<5xf32>) {
  %a:3 = flash.attention %q, %k, %v layout<query = bhsd, key = bhds, value = sbhd, result = bshd>
      align<bottom_right> mask<causal> cap(4.0) slopes(%slopes : tensor<1x5xf32>) bias(%bias : !p)
      sinks(%sinks : tensor<5xf32>) query_valid(%qv : tensor<2x7xi1>) key_valid(%kv : tensor<2x11xi1>)
      boolean_mask(%mask : tensor<1x5x7x11xi1>) dropout(0.2, seed %seed : tensor<2xi64>)
      : !q, !k, !v -> !o, !l, !p
  %da:5 = flash.attention_grad %q, %k, %v layout<query = bhsd, key = bhds, value = sbhd, result = bshd>
      saved(%a#0, %a#1 : !o, !l) grad_output(%g : !o) grad_lse(%gl : !l)
      align<bottom_right> mask<causal> cap(4.0) slopes(%slopes : tensor<1x5xf32>) bias(%bias : !p)
      sinks(%sinks : tensor<5xf32>) query_valid(%qv : tensor<2x7xi1>) key_valid(%kv : tensor<2x11xi1>)
      boolean_mask(%mask : tensor<1x5x7x11xi1>) dropout(0.2, seed %seed : tensor<2xi64>)
      : !q, !k, !v -> !q, !k, !v, !p, tensor<5xf32>

  // The first op's probabilities are a bias that exists only as slices.
  %b:2 = flash.attention %q, %k, %v layout<query = bhsd, key = bhds, value = sbhd, result = bshd>
      bias(%a#2 : !p) sinks(%sinks : tensor<5xf32>) query_segments(%qs : tensor<2x7xi32>)
      key_segments(%ks : tensor<2x11xi32>) : !q, !k, !v -> !o, !l
  %sum = arith.addf %b#0, %g : !o
  %saved = arith.subf %sum, %g : !o
  %db:4 = flash.attention_grad %q, %k, %v layout<query = bhsd, key = bhds, value = sbhd, result = bshd>
      saved(%saved, %b#1 : !o, !l) grad_output(%g : !o)
      bias(%a#2 : !p) sinks(%sinks : tensor<5xf32>) query_segments(%qs : tensor<2x7xi32>)
      key_segments(%ks : tensor<2x11xi32>) : !q, !k, !v -> !q, !k, !v, tensor<5xf32>
  return %a#0, %a#1, %a#2, %da#0, %da#1, %da#2, %da#3, %da#4, %b#0, %db#0, %db#1, %db#2, %db#3
      : !o, !l, !p, !q, !k, !v, !p, tensor<5xf32>, !o, !q, !k, !v, tensor<5xf32>
}

// Fewer queries than ranks, and a single key head.
!dq = tensor<?x?x5x8xf32>
!dk = tensor<?x?x1x8xf32>
!dl = tensor<?x5x?xf32>
func.func @dynamic(%q: !dq, %k: !dk) -> (!dq, !dq, !dk, !dk) {
  %out, %lse = flash.attention %q, %k, %k layout<bshd> mask<causal> align<bottom_right>
      : !dq, !dk, !dk -> !dq, !dl
  %d:3 = flash.attention_grad %q, %k, %k layout<bshd> saved(%out, %lse : !dq, !dl) grad_output(%q : !dq)
      mask<causal> align<bottom_right> : !dq, !dk, !dk -> !dq, !dk, !dk
  return %out, %d#0, %d#1, %d#2 : !dq, !dq, !dk, !dk
}

// The first two rows see no key. On 2 ranks a slot holds a copy of a head, whose NaN must not count.
!eq = tensor<1x7x3x8xf32>
!ek = tensor<1x5x1x8xf32>
!el = tensor<1x3x7xf32>
!eb = tensor<1x1x7x5xf32>
func.func @empty_rows(%q: !eq, %k: !ek, %g: !eq, %bias: !eb)
    -> (!eq, !el, !eq, !ek, !ek, !eq, !eq, !ek, !ek, !eb) {
  %a:2 = flash.attention %q, %k, %k layout<bshd> mask<causal> align<bottom_right> empty_rows<nan>
      : !eq, !ek, !ek -> !eq, !el
  %da:3 = flash.attention_grad %q, %k, %k layout<bshd> saved(%a#0, %a#1 : !eq, !el) grad_output(%g : !eq)
      mask<causal> align<bottom_right> empty_rows<nan> : !eq, !ek, !ek -> !eq, !ek, !ek
  %b:2 = flash.attention %q, %k, %k layout<bshd> mask<causal> align<bottom_right> bias(%bias : !eb)
      empty_rows<fill_then_bias(-1.0e4)> score_type<f16> : !eq, !ek, !ek -> !eq, !el
  %db:4 = flash.attention_grad %q, %k, %k layout<bshd> saved(%b#0, %b#1 : !eq, !el) grad_output(%g : !eq)
      mask<causal> align<bottom_right> bias(%bias : !eb) empty_rows<fill_then_bias(-1.0e4)>
      score_type<f16> : !eq, !ek, !ek -> !eq, !ek, !ek, !eb
  return %a#0, %a#1, %da#0, %da#1, %da#2, %b#0, %db#0, %db#1, %db#2, %db#3
      : !eq, !el, !eq, !ek, !ek, !eq, !eq, !ek, !ek, !eb
}
