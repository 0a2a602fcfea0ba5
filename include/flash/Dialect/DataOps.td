#ifndef FLASH_DIALECT_DATAOPS_TD
#define FLASH_DIALECT_DATAOPS_TD

include "flash/Dialect/FlashDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Flash_DataOp<string mnemonic, list<Trait> traits = []> : Flash_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

defvar Flash_Reifies =
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface, ["reifyResultShapes"]>;
defvar Flash_Infers = DeclareOpInterfaceMethods<InferTypeOpInterface>;
defvar Flash_Effects = DeclareOpInterfaceMethods<MemoryEffectsOpInterface>;
defvar Flash_TokenAxes = DefaultValuedOptionalAttr<DenseI64ArrayAttr, "::llvm::ArrayRef<int64_t>({0, 1})">;

def Flash_IndexTokensOp : Flash_Op<"index_tokens", [Pure, Flash_Infers]> {
  let summary = "Numbers the real tokens of a padded batch";
  let description = [{
    `valid` is [B, S], true for each of T real tokens, which are numbered in row-major order. One
    such op serves every layer that shares the mask. It returns:

    - `tokens` [T, 2], each token's sequence and position, for `flash.unpad`;
    - `slots` [B, S], each position's token, or -1, for `flash.pad`;
    - `starts` [B + 1] and `longest`, the table and the bound for `flash.varlen_attention`.

    ```mlir
    func.func @starts(%valid: tensor<2x5xi1>) -> tensor<3xi32> {
      %tokens, %slots, %starts, %longest = flash.index_tokens %valid : tensor<2x5xi1>
      return %starts : tensor<3xi32>
    }
    ```
  }];
  let arguments = (ins TensorRankOf<[I1], [2]>:$valid);
  let results = (outs TensorRankOf<[I32], [2]>:$tokens, TensorRankOf<[I32], [2]>:$slots,
                      TensorRankOf<[I32], [1]>:$starts, Index:$longest);
  let assemblyFormat = "$valid attr-dict `:` type($valid)";
}

def Flash_AnyArray : AnyTypeOf<[AnyRankedTensor, AnyStridedMemRef], "", "::mlir::ShapedType">;

// `source` is gathered through `table`, into a result or on memrefs into a destination.
class Flash_PaddingOp<string mnemonic, string source, string table> :
    Flash_DataOp<mnemonic, [Flash_Effects, Flash_Reifies]> {
  let arguments = !con(!dag(ins, [Flash_AnyArray, Flash_Array<Flash_Integers, [2]>], [source, table]),
                       (ins Optional<AnyStridedMemRef>:$destination, Flash_TokenAxes:$axes));
  let assemblyFormat = !subst("SOURCE", source, !subst("TABLE", table, [{
    $SOURCE `,` $TABLE (`axes` $axes^)? (`into` `(` $destination^ `:` type($destination) `)`)?
    attr-dict `:` type($SOURCE) `,` type($TABLE) (`->` type($result)^)?
  }]));
  let builders = [OpBuilder<(ins "::mlir::Value":$source, "::mlir::Value":$table,
                                 CArg<"int64_t", "0">:$batchAxis,
                                 CArg<"int64_t", "1">:$sequenceAxis)>];
  let extraClassDeclaration = [{
    operator ::mlir::Value() { return getResult(); }
  }];
}

def Flash_UnpadOp : Flash_PaddingOp<"unpad", "padded", "tokens"> {
  let summary = "Gathers the real tokens of a padded batch";
  let description = [{
    `result[t, ...] = padded[tokens[t, 0], tokens[t, 1], ...]`. `axes` names the batch and sequence
    axes of `padded`, by default the first two. Its other axes follow the token axis, in order.
    On memrefs the op has no result, and writes `into` one that its operands do not overlap.

    - (one-kind) The operands are tensors and there is a result, or they are memrefs with `into`.
    - (token-axes) `axes` names two different axes.
    - (token-shape) `tokens` is [T, 2], and the result is as above.
    - (tables) At run time, each token lies within `padded`.

    ```mlir
    func.func @pack(%x: tensor<2x5x8xf32>, %tokens: tensor<?x2xi32>) -> tensor<?x8xf32> {
      %y = flash.unpad %x, %tokens : tensor<2x5x8xf32>, tensor<?x2xi32> -> tensor<?x8xf32>
      return %y : tensor<?x8xf32>
    }
    ```
  }];
  let results = (outs Optional<AnyRankedTensor>:$result);
}

def Flash_PadOp : Flash_PaddingOp<"pad", "packed", "slots"> {
  let summary = "Puts packed tokens back in a padded batch";
  let description = [{
    `result[b, s, ...] = packed[slots[b, s], ...]`, or zero where the slot is negative. `axes` names
    the batch and sequence axes of the result, by default the first two. On memrefs it writes `into`.

    - (one-kind) As for `flash.unpad`.
    - (token-axes) `axes` names two different axes.
    - (token-shape) The result is as above.
    - (tables) At run time, each slot is less than the number of packed tokens.

    ```mlir
    func.func @unpack(%x: tensor<?x8xf32>, %slots: tensor<2x5xi32>) -> tensor<5x2x8xf32> {
      %y = flash.pad %x, %slots axes [1, 0] : tensor<?x8xf32>, tensor<2x5xi32> -> tensor<5x2x8xf32>
      return %y : tensor<5x2x8xf32>
    }
    ```
  }];
  let results = (outs Optional<RankedTensorOf<[AnySignlessIntegerOrIndex, AnyFloat]>>:$result);
}

def Flash_RepeatKvOp : Flash_DataOp<"repeat_kv", [Pure, Flash_Reifies]> {
  let summary = "Repeats each key or value head for the query heads that share it";
  let description = [{
    Along `axis`, element h of the result is element `h / times` of the input. A single head
    bufferizes to a view of stride 0.

    - (repeat-shape) `axis` exists, and the result is `times` as long as the input along it.

    ```mlir
    func.func @repeat(%k: tensor<1x2x5x8xf16>) -> tensor<1x6x5x8xf16> {
      %y = flash.repeat_kv %k axis 1 times 3 : tensor<1x2x5x8xf16> -> tensor<1x6x5x8xf16>
      return %y : tensor<1x6x5x8xf16>
    }
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, ConfinedAttr<I64Attr, [IntNonNegative]>:$axis,
                       ConfinedAttr<I64Attr, [IntPositive]>:$times);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis `times` $times attr-dict `:` type($input) `->` type($result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "int64_t":$axis, "int64_t":$times)>];
  let extraClassDeclaration = [{
    bool hasSingleHead() { return getInput().getType().getDimSize(getAxis()) == 1; }
  }];
}

def Flash_MergeOp : Flash_DataOp<"merge", [NoMemoryEffect, AttrSizedOperandSegments, Flash_Reifies,
                                           Flash_Infers]> {
  let summary = "Joins attention over disjoint sets of keys";
  let description = [{
    From the outputs and log-sum-exps of the same queries over several parts of the keys, gives
    those over all of them: `lse = log(sum of exp(lses[p]))` and
    `output = sum of exp(lses[p] - lse) * outputs[p]`. A part whose `lse` is -infinity has no
    effect. Where that is so for all, the output is zero, or NaN if every part is, as under
    `empty_rows<nan>`. If every part had `sinks`, pass them here too, and they count once.

    - (parts) There is at least one part, and each has an output and an `lse`, typed alike.
    - (part-shape) The outputs have the result's layout, each `lse` is [B, H, Sq] or [H, T], and
      `sinks` is [H] or [1].

    ```mlir
    !out = tensor<2x4x5x8xf16>
    !lse = tensor<2x4x5xf32>
    func.func @halves(%a: !out, %a_lse: !lse, %b: !out, %b_lse: !lse) -> !out {
      %y, %lse = flash.merge outputs(%a, %b : !out, !out) lses(%a_lse, %b_lse : !lse, !lse)
          layout<bhsd>
      return %y : !out
    }
    ```
  }];
  let arguments = (ins Variadic<TensorRankOf<Flash_Floats, [3, 4]>>:$outputs,
                       Variadic<TensorRankOf<[F32], [2, 3]>>:$lses,
                       Optional<TensorRankOf<[F32], [1]>>:$sinks,
                       Flash_LayoutAttr:$layout);
  let results = (outs TensorRankOf<Flash_Floats, [3, 4]>:$output, TensorRankOf<[F32], [2, 3]>:$lse);
  let assemblyFormat = [{
    `outputs` `(` $outputs `:` type($outputs) `)` `lses` `(` $lses `:` type($lses) `)`
    `layout` `` $layout (`sinks` `(` $sinks^ `:` type($sinks) `)`)? attr-dict
  }];
  let extraClassDeclaration = [{
    /// For each dimension of an `lse`, that of an output.
    ::llvm::SmallVector<int> getRowDims();
  }];
}

def Flash_CacheAppendOp : Flash_DataOp<"cache_append", [Flash_Effects, Flash_Reifies]> {
  let summary = "Writes new keys or values into a paged cache";
  let description = [{
    The n new tokens of sequence b become the last n of its `lengths[b]` keys, so the tables are
    those that `flash.paged_attention` takes afterwards. `layout` gives the order of the axes of
    `tokens` and then of `cache`. The op bufferizes in place; on memrefs it has no result. These
    clauses may come before `pages`:

    - `starts(%starts : type)`: the tokens are packed. Otherwise they are [B, G, n, D].
    - `scale(%scale : type)`, [G] or [1]: each head's given scale.
    - `scales_into(%scales : type)`, [pages, G, P]: a second pool, and a second result, that receives
      a scale for each new token and head. That is its greatest size over `limit`.

    Floats that go into a cache of `i8` or `f8E4M3FN` are quantised, in f32:

    ```text
    limit  = 127 for i8, 448 for f8E4M3FN
    stored = x / scale, cut to -limit and limit, and rounded to nearest even
    ```

    Without either clause the scale is 1. A scale that is zero or not finite stores zeros. An x that
    is not finite is stored as NaN, or in `i8` as zero beside a computed scale that is not finite, so
    that attention reads NaN.

    - (one-kind) The operands are all tensors or all memrefs, and results have their pools' types.
    - (element-type) Tokens and cache have one element type, unless only the cache's has 8 bits.
    - (scales) Only an op that quantises has `scale` or `scales_into`, and not both.
    - (layout-rank) Each has the axes of its layout, which is packed just if `starts` is given.
    - (same-size) They agree on heads, width and pages, and the tables on the batch size.
    - (tables) At run time, `n <= lengths[b]`, the tables keep within tokens, table and pool, and no
      two tokens go to one slot.
    - (finite) At run time, tokens that go into `i8` without `scales_into` are finite.

    ```mlir
    !new = tensor<3x1x2x64xf16>
    !pool = tensor<100x16x2x64xi8>
    !scales = tensor<100x2x16xf32>
    func.func @step(%k: !new, %pool: !pool, %scales: !scales, %table: tensor<3x20xi32>,
                    %lengths: tensor<3xi32>) -> (!pool, !scales) {
      %grown:2 = flash.cache_append %k, %pool layout<bshd> scales_into(%scales : !scales)
          pages(%table : tensor<3x20xi32>, lengths %lengths : tensor<3xi32>)
          : !new, !pool -> !pool, !scales
      return %grown#0, %grown#1 : !pool, !scales
    }
    ```
  }];
  // Stored IR has no segment sizes for this op, so its optional operands are told apart by type.
  let arguments = (ins Flash_Array<Flash_CacheElements, [3, 4]>:$tokens,
                       Flash_Array<Flash_CacheElements, [4]>:$cache,
                       Flash_Array<Flash_Integers, [2]>:$page_table,
                       Flash_Array<Flash_Integers, [1]>:$lengths,
                       Variadic<AnyTypeOf<[Flash_Array<Flash_Integers, [1]>,
                                           Flash_Array<[F32], [1, 3]>]>>:$clauses,
                       Flash_LayoutAttr:$layout);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $tokens `,` $cache `layout` `` $layout `` custom<Clauses>($clauses, type($clauses))
    `pages` `(` $page_table `:` type($page_table) `,` `lengths` $lengths `:` type($lengths) `)`
    attr-dict `:` type($tokens) `,` type($cache) (`->` type($results)^)?
  }];
  // `starts` may be null. `scale` is the operand of either clause, by its rank.
  let builders = [OpBuilder<(ins "::mlir::Value":$tokens, "::mlir::Value":$cache,
                                 "::mlir::Value":$pageTable, "::mlir::Value":$lengths,
                                 "::mlir::Value":$starts, "Layout":$tokenLayout,
                                 "Layout":$cacheLayout, CArg<"::mlir::Value", "{}">:$scale)>];
  let extraClassDeclaration = [{
    /// The operands of `starts`, `scale` and `scales_into`, or null.
    ::mlir::Value getStarts();
    ::mlir::Value getScale();
    ::mlir::Value getScales();

    /// The cache and perhaps the scales, in the order of the results.
    ::llvm::SmallVector<::mlir::OpOperand *, 2> getPools();

    bool quantizes() {
      return getTokens().getType().getElementType() != getCache().getType().getElementType();
    }
    Layout getTokenLayout() { return getLayout().getValue().query; }
    Layout getCacheLayout() { return getLayout().getValue().key; }
  }];
}

#endif // FLASH_DIALECT_DATAOPS_TD
