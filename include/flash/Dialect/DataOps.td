#ifndef FLASH_DIALECT_DATAOPS_TD
#define FLASH_DIALECT_DATAOPS_TD

include "flash/Dialect/FlashDialect.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Flash_DataOp<string mnemonic, list<Trait> traits = []> : Flash_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

defvar Flash_Reifies =
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface, ["reifyResultShapes"]>;
defvar Flash_Infers = DeclareOpInterfaceMethods<InferTypeOpInterface>;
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

def Flash_UnpadOp : Flash_DataOp<"unpad", [NoMemoryEffect, Flash_Reifies]> {
  let summary = "Gathers the real tokens of a padded batch";
  let description = [{
    `result[t, ...] = padded[tokens[t, 0], tokens[t, 1], ...]`. `axes` names the batch and sequence
    axes of `padded`, by default the first two. Its other axes follow the token axis, in order.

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
  let arguments = (ins AnyRankedTensor:$padded, TensorRankOf<Flash_Integers, [2]>:$tokens,
                       Flash_TokenAxes:$axes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $padded `,` $tokens (`axes` $axes^)? attr-dict `:` type($padded) `,` type($tokens) `->`
    type($result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$padded, "::mlir::Value":$tokens,
                                 CArg<"int64_t", "0">:$batchAxis,
                                 CArg<"int64_t", "1">:$sequenceAxis)>];
}

def Flash_PadOp : Flash_DataOp<"pad", [NoMemoryEffect, Flash_Reifies]> {
  let summary = "Puts packed tokens back in a padded batch";
  let description = [{
    `result[b, s, ...] = packed[slots[b, s], ...]`, or zero where the slot is negative. `axes` names
    the batch and sequence axes of the result, by default the first two.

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
  let arguments = (ins AnyRankedTensor:$packed, TensorRankOf<Flash_Integers, [2]>:$slots,
                       Flash_TokenAxes:$axes);
  let results = (outs RankedTensorOf<[AnySignlessIntegerOrIndex, AnyFloat]>:$result);
  let assemblyFormat = [{
    $packed `,` $slots (`axes` $axes^)? attr-dict `:` type($packed) `,` type($slots) `->`
    type($result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$packed, "::mlir::Value":$slots,
                                 CArg<"int64_t", "0">:$batchAxis,
                                 CArg<"int64_t", "1">:$sequenceAxis)>];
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

def Flash_CacheAppendOp : Flash_DataOp<"cache_append",
    [DestinationStyleOpInterface, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Writes new keys or values into a paged cache";
  let description = [{
    The n new tokens of sequence b become the last n of its `lengths[b]` keys, so the tables are
    those that `flash.paged_attention` takes afterwards. `layout` gives the order of the axes of
    `tokens` and then of `cache`. With `starts` the tokens are packed, and otherwise [B, G, n, D].
    The op bufferizes in place; on memrefs it has no result.

    - (one-kind) The operands are all tensors or all memrefs, and a result has the cache's type.
    - (element-type) Tokens and cache have one element type.
    - (layout-rank) Each has the axes of its layout, which is packed just if `starts` is given.
    - (same-size) They agree on heads and width, and the tables on the batch size.
    - (tables) At run time, `n <= lengths[b]`, the tables keep within tokens, table and pool, and no
      two tokens go to one slot.

    ```mlir
    !new = tensor<3x1x2x64xf16>
    !pool = tensor<100x16x2x64xf16>
    func.func @step(%k: !new, %pool: !pool, %table: tensor<3x20xi32>,
                    %lengths: tensor<3xi32>) -> !pool {
      %grown = flash.cache_append %k, %pool layout<bshd>
          pages(%table : tensor<3x20xi32>, lengths %lengths : tensor<3xi32>) : !new, !pool -> !pool
      return %grown : !pool
    }
    ```
  }];
  let arguments = (ins Flash_Array<Flash_Floats, [3, 4]>:$tokens,
                       Flash_Array<Flash_Floats, [4]>:$cache,
                       Flash_Array<Flash_Integers, [2]>:$page_table,
                       Flash_Array<Flash_Integers, [1]>:$lengths,
                       Optional<Flash_Array<Flash_Integers, [1]>>:$starts,
                       Flash_LayoutAttr:$layout);
  let results = (outs Optional<AnyRankedTensor>:$result);
  let assemblyFormat = [{
    $tokens `,` $cache `layout` `` $layout (`starts` `(` $starts^ `:` type($starts) `)`)?
    `pages` `(` $page_table `:` type($page_table) `,` `lengths` $lengths `:` type($lengths) `)`
    attr-dict `:` type($tokens) `,` type($cache) (`->` type($result)^)?
  }];
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() { return getCacheMutable(); }
    Layout getTokenLayout() { return getLayout().getValue().query; }
    Layout getCacheLayout() { return getLayout().getValue().key; }
  }];
}

#endif // FLASH_DIALECT_DATAOPS_TD
