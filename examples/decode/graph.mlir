// Serves four sequences from a paged cache: one ragged prefill, then 32 steps of decoding.
//
// The arguments hold every token's query, key and value. Columns 0 to 29 are the prompts, padded
// on the left, and columns 30 to 61 are the steps. @dense computes the same results in one go:
//
//   flash-run examples/decode/graph.mlir --seed 1 --entry dense --output dense.npy
//   flash-run examples/decode/graph.mlir --seed 1 --expect dense.npy

!queries = tensor<4x62x4x16xf32>  // [sequence, column, head, width]
!keys = tensor<4x62x2x16xf32>
!pool = tensor<25x8x2x16xf32>     // [page, slot, head, width]
!table = tensor<4x8xi32>
!lengths = tensor<4xi32>

func.func private @prompt_lengths() -> !lengths {
  %0 = arith.constant dense<[5, 17, 1, 30]> : !lengths
  return %0 : !lengths
}

// True where a column holds a token.
func.func private @real_tokens() -> tensor<4x62xi1> {
  %prompts = call @prompt_lengths() : () -> !lengths
  %c30 = arith.constant 30 : i32
  %valid = tensor.generate {
  ^bb0(%b: index, %column: index):
    %length = tensor.extract %prompts[%b] : !lengths
    %first = arith.subi %c30, %length : i32
    %s = arith.index_cast %column : index to i32
    %real = arith.cmpi sge, %s, %first : i32
    tensor.yield %real : i1
  } : tensor<4x62xi1>
  return %valid : tensor<4x62xi1>
}

func.func private @prefill(%q: !queries, %k: !keys, %v: !keys, %keyPool: !pool, %valuePool: !pool,
                           %table: !table, %lengths: !lengths)
    -> (tensor<4x30x4x16xf32>, !pool, !pool) {
  %valid = call @real_tokens() : () -> tensor<4x62xi1>
  %prompts = tensor.extract_slice %valid[0, 0] [4, 30] [1, 1] : tensor<4x62xi1> to tensor<4x30xi1>
  %tokens, %slots, %starts, %longest = flash.index_tokens %prompts : tensor<4x30xi1>
  %newQ = flash.unpad %q, %tokens : !queries, tensor<?x2xi32> -> tensor<?x4x16xf32>
  %newK = flash.unpad %k, %tokens : !keys, tensor<?x2xi32> -> tensor<?x2x16xf32>
  %newV = flash.unpad %v, %tokens : !keys, tensor<?x2xi32> -> tensor<?x2x16xf32>

  %keys = flash.cache_append %newK, %keyPool layout<thd, bshd> starts(%starts : tensor<5xi32>)
      pages(%table : !table, lengths %lengths : !lengths) : tensor<?x2x16xf32>, !pool -> !pool
  %values = flash.cache_append %newV, %valuePool layout<thd, bshd> starts(%starts : tensor<5xi32>)
      pages(%table : !table, lengths %lengths : !lengths) : tensor<?x2x16xf32>, !pool -> !pool
  %packed = flash.paged_attention %newQ, %keys, %values layout<thd, bshd>
      mask<causal> align<bottom_right> queries(%starts : tensor<5xi32>, max %longest)
      pages(%table : !table, lengths %lengths : !lengths)
      : tensor<?x4x16xf32>, !pool, !pool -> tensor<?x4x16xf32>

  %out = flash.pad %packed, %slots : tensor<?x4x16xf32>, tensor<4x30xi32> -> tensor<4x30x4x16xf32>
  return %out, %keys, %values : tensor<4x30x4x16xf32>, !pool, !pool
}

!stepQ = tensor<4x1x4x16xf32>
!stepK = tensor<4x1x2x16xf32>

func.func @main(%q: !queries, %k: !keys, %v: !keys) -> !queries {
  // Pages are handed out in no order, and start as NaN. An entry of -1 is never reached.
  %table = arith.constant dense<[[13,  2, 20,  7, 16, -1, -1, -1],
                                 [ 9, 22,  0, 18,  5, 11, 14, -1],
                                 [ 3, 19, 10, 23,  6, -1, -1, -1],
                                 [21,  1, 15,  8, 12,  4, 17, 24]]> : !table
  %unused = arith.constant dense<0x7FC00000> : !pool
  %prompts = call @prompt_lengths() : () -> !lengths

  %first, %keyPool, %valuePool = call @prefill(%q, %k, %v, %unused, %unused, %table, %prompts)
      : (!queries, !keys, !keys, !pool, !pool, !table, !lengths)
      -> (tensor<4x30x4x16xf32>, !pool, !pool)
  %empty = tensor.empty() : !queries
  %started = tensor.insert_slice %first into %empty[0, 0, 0, 0] [4, 30, 4, 16] [1, 1, 1, 1]
      : tensor<4x30x4x16xf32> into !queries

  %c1 = arith.constant 1 : index
  %c30 = arith.constant 30 : index
  %c62 = arith.constant 62 : index
  %ones = arith.constant dense<1> : !lengths
  %done:4 = scf.for %s = %c30 to %c62 step %c1
      iter_args(%out = %started, %oldKeys = %keyPool, %oldValues = %valuePool, %before = %prompts)
      -> (!queries, !pool, !pool, !lengths) {
    %newQ = tensor.extract_slice %q[0, %s, 0, 0] [4, 1, 4, 16] [1, 1, 1, 1] : !queries to !stepQ
    %newK = tensor.extract_slice %k[0, %s, 0, 0] [4, 1, 2, 16] [1, 1, 1, 1] : !keys to !stepK
    %newV = tensor.extract_slice %v[0, %s, 0, 0] [4, 1, 2, 16] [1, 1, 1, 1] : !keys to !stepK
    %lengths = arith.addi %before, %ones : !lengths

    %keys = flash.cache_append %newK, %oldKeys layout<bshd>
        pages(%table : !table, lengths %lengths : !lengths) : !stepK, !pool -> !pool
    %values = flash.cache_append %newV, %oldValues layout<bshd>
        pages(%table : !table, lengths %lengths : !lengths) : !stepK, !pool -> !pool
    %step = flash.paged_attention %newQ, %keys, %values layout<bshd>
        pages(%table : !table, lengths %lengths : !lengths) : !stepQ, !pool, !pool -> !stepQ

    %next = tensor.insert_slice %step into %out[0, %s, 0, 0] [4, 1, 4, 16] [1, 1, 1, 1]
        : !stepQ into !queries
    scf.yield %next, %keys, %values, %lengths : !queries, !pool, !pool, !lengths
  }
  return %done#0 : !queries
}

func.func @dense(%q: !queries, %k: !keys, %v: !keys) -> !queries {
  %valid = call @real_tokens() : () -> tensor<4x62xi1>
  %0 = flash.attention %q, %k, %v layout<bshd> mask<causal> key_valid(%valid : tensor<4x62xi1>)
      : !queries, !keys, !keys -> !queries
  return %0 : !queries
}
