#ifndef FLASH_DIALECT_ATTENTIONOPS_TD
#define FLASH_DIALECT_ATTENTIONOPS_TD

include "flash/Dialect/AttentionBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

// What attention and its gradient share: the terms of the formula, and their syntax.
defvar Flash_FormulaOperands = (ins
  Flash_Array<Flash_Floats, [3, 4]>:$query,
  Flash_Array<Flash_CacheElements, [3, 4]>:$key,
  Flash_Array<Flash_CacheElements, [3, 4]>:$value,
  Optional<Flash_Array<[F32], [0]>>:$runtime_scale,
  Optional<Flash_Array<[F32], [2]>>:$slopes,
  Optional<Flash_Array<Flash_Floats, [4]>>:$bias,
  Optional<Flash_Array<[F32], [1]>>:$sinks,
  Optional<Flash_Array<Flash_Integers, [1]>>:$offsets,
  Optional<Flash_Array<[I1], [2]>>:$query_valid,
  Optional<Flash_Array<[I1], [2]>>:$key_valid,
  Optional<Flash_Array<Flash_Integers, [2]>>:$query_segments,
  Optional<Flash_Array<Flash_Integers, [2]>>:$key_segments,
  Optional<Flash_Array<[I1], [4]>>:$boolean_mask,
  Optional<Flash_Array<[I64], [1]>>:$dropout_seed,
  Optional<Index>:$first_head
);

defvar Flash_Scalars = [F32, F16, BF16, F64, I1, I8, I16, I32, I64, Index];

// Stored IR counts operands by position, so a new one goes here, at the end of every op.
defvar Flash_LaterOperands = (ins
  Variadic<AnyTypeOf<[RankedTensorOf<Flash_Scalars>, MemRefOf<Flash_Scalars>]>>:$captures,
  Optional<Flash_Array<[F32], [2, 3]>>:$key_scale,
  Optional<Flash_Array<[F32], [2, 3]>>:$value_scale
);

defvar Flash_FormulaAttributes = (ins
  Flash_LayoutAttr:$layout,
  DefaultValuedOptionalAttr<Flash_MaskAttr, "::mlir::flash::Mask::None">:$mask,
  DefaultValuedOptionalAttr<Flash_AlignmentAttr, "::mlir::flash::Alignment::TopLeft">:$alignment,
  OptionalAttr<Flash_WindowAttr>:$window,
  OptionalAttr<F32Attr>:$scale,
  OptionalAttr<F32Attr>:$cap,
  OptionalAttr<Flash_EmptyRowsAttr>:$empty_rows,
  OptionalAttr<F32Attr>:$dropout,
  OptionalAttr<TypeAttrOf<AnyTypeOf<[F16, BF16]>>>:$score_type
);

defvar Flash_FormulaFormat = [{
  `mask` `` custom<Stripped>($mask)
  | `align` `` custom<Stripped>($alignment)
  | `window` `` custom<Stripped>($window)
  | `scale` `(` $scale `)`
  | `cap` `(` $cap `)`
  | `empty_rows` `` custom<Stripped>($empty_rows)
  | `score_type` `<` $score_type `>`
  | `runtime_scale` `(` $runtime_scale `:` type($runtime_scale) `)`
  | `key_scale` `(` $key_scale `:` type($key_scale) `)`
  | `value_scale` `(` $value_scale `:` type($value_scale) `)`
  | `slopes` `(` $slopes `:` type($slopes) `)`
  | `bias` `(` $bias `:` type($bias) `)`
  | `sinks` `(` $sinks `:` type($sinks) `)`
  | `offsets` `(` $offsets `:` type($offsets) `)`
  | `query_valid` `(` $query_valid `:` type($query_valid) `)`
  | `key_valid` `(` $key_valid `:` type($key_valid) `)`
  | `query_segments` `(` $query_segments `:` type($query_segments) `)`
  | `key_segments` `(` $key_segments `:` type($key_segments) `)`
  | `boolean_mask` `(` $boolean_mask `:` type($boolean_mask) `)`
  | `dropout` `(` $dropout `,` `seed` $dropout_seed `:` type($dropout_seed) `)`
  | `first_head` `(` $first_head `)`
  | `captures` `(` $captures `:` type($captures) `)`
}];

// The three forward ops differ only in how they address tokens. `addressing` holds the operands for
// that, and `addressingFormat` their syntax.
class Flash_ForwardOp<string mnemonic, dag addressing, string addressingFormat> :
    Flash_CallOp<mnemonic, !con(Flash_FormulaOperands, (ins
      Optional<Flash_Array<Flash_Floats, [3, 4]>>:$output_destination,
      Optional<Flash_Array<[F32], [2, 3]>>:$lse_destination,
      Optional<Flash_Array<[F32], [4]>>:$probabilities_destination
    ), addressing, Flash_LaterOperands), Flash_FormulaAttributes, [Flash_AttentionOpInterface]> {
  let assemblyFormat = !strconcat([{
    $query `,` $key `,` $value `layout` `` $layout
    oilist(}], addressingFormat, Flash_FormulaFormat, [{
      | `into` `(` $output_destination `:` type($output_destination) `)`
      | `lse_into` `(` $lse_destination `:` type($lse_destination) `)`
      | `probabilities_into` `(` $probabilities_destination `:` type($probabilities_destination) `)`
    )
    attr-dict `:` type($query) `,` type($key) `,` type($value) (`->` type($results)^)?
    `` custom<Functions>($functions)
  }]);

  let builders = [OpBuilder<(ins "const ::mlir::flash::AttentionOperands &":$operands,
                                 CArg<"const ::mlir::flash::AttentionOptions &", "{}">:$options),
    [{ buildAttention<}] # !subst("Flash_", "", NAME) # [{>($_builder, $_state, operands, options); }]>];
}

def Flash_AttentionOp : Flash_ForwardOp<"attention", (ins), ""> {
  let summary = "Averages values by query-key similarity, over a dense batch";
  let description = [{
    With B sequences, H query heads, G key heads, Sq queries and Sk keys, and in the order that
    `layout` gives, `query` is [B, H, Sq, D], `key` [B, G, Sk, D], `value` [B, G, Sk, Dv] and the
    first result [B, H, Sq, Dv]. The optional second result, `lse`, is always [B, H, Sq] of f32.
    For sequence b, head h, query i and key j, computed in f32:

    ```text
    pos     = i + offset        0 (top_left), Sk - Sq (bottom_right), or offsets[b]
    g       = h / (H / G)
    s       = scale * dot(query[b, h, i], key_scale[b, g, j] * key[b, g, j])
    s       = cap * tanh(s / cap)
    s       = s - slopes[b, h] * |pos - j| + bias[b, h, i, j]
    s       = score(s, b, h, i, j)
    s       = s rounded to score_type, if s <= -256
    visible = j <= pos, if causal
              and pos - window.left <= j <= pos + window.right
              and query_valid[b, i] and key_valid[b, j] and boolean_mask[b, h, i, j]
              and query_segments[b, i] == key_segments[b, j] and visible(b, h, i, j)
    lse     = log(exp(sinks[h]) + sum of exp(s) over visible keys)
    z       = 1 / (1 - dropout) if the draw for (b, first_head + h, i, j) keeps, and else 0
    output  = sum of z * exp(s - lse) * value_scale[b, g, j] * value[b, g, j] over visible keys
    ```

    A term whose attribute or operand is absent drops out, and the scale defaults to 1 / sqrt(D).
    In the optional operands, an axis of static size 1 broadcasts. A row that sees no key has an
    `lse` of -infinity (or its sink), and is zero unless `empty_rows` says otherwise.
    Positions are computed as in the integers, without overflow.

    Keys and values may hold signed `i8` or `f8E4M3FN`. Their scales are [B, G, Sk], whatever the
    layout, so [1, G, 1] gives one for each head.

    `score_type` is for graphs that add their mask in 16 bits. It rounds the scores that `empty_rows`
    gives to hidden keys too, and may overflow to -infinity. Gradients pass through the rounding.

    `seed` holds a seed and an offset, which decide the draws by the rule in flashrt/dropout.h.
    `first_head` is for an op that holds a slice of the heads. The optional third result, for
    debugging, is [B, H, Sq, Sk] of f32: exp(s - lse), with the sign bit set where z is 0.

    `functions(%s, %b, %h, %i, %j)` is a region that yields the score function's f32, the mask
    function's i1, or both. It is written in `arith` and `math` on scalars, and reaches the arrays in
    `captures` through `flash.read`. Its indices are those of a bias.

    `into`, `lse_into` and `probabilities_into` name the tensors whose buffers receive the results.
    On memrefs the op has no results and writes there; one that overlaps an input is an error.

    - (one-kind) The operands are all tensors or all strided memrefs.
    - (results) On tensors there are one to three results, of their destinations' types.
    - (element-type) Query, key, value and output have one element type, except that key and value
      may both have one of 8 bits. Other results are f32.
    - (scales) Only keys and values of 8 bits have scales.
    - (layout-rank) Each tensor has the axes of its layout, which is packed just if its tokens are.
    - (same-size) Axes of one name have one size. Dynamic sizes are compared at run time.
    - (head-groups) Query heads are a multiple of key heads.
    - (one-scale) At most one of `scale` and `runtime_scale` is given, and `scale` is finite.
    - (positive-cap) `cap` is positive and finite.
    - (one-offset) `offsets` excludes `align<bottom_right>`.
    - (segment-pair) Query and key segments come together, with one element type.
    - (dropout) The probability is at least 0 and below 1, and comes with a seed of two elements.
    - (first-head) `first_head` comes only with dropout, and is not negative.
    - (functions) The region takes an f32 and four indices, holds only scalar `arith` and `math` ops
      and reads, and yields a mask that does not depend on the score.
    - (function-rows) With a score function, `empty_rows` is `zero`, `nan`, `fill`, or a `penalty` of
      -1e30 or less.

    ```mlir
    !q = tensor<2x128x8x64xf16>
    !kv = tensor<2x128x2x64xf16>
    func.func @sliding_window(%q: !q, %k: !kv, %v: !kv) -> !q {
      %y = flash.attention %q, %k, %v layout<bshd> mask<causal> window<left = 31>
          : !q, !kv, !kv -> !q
      return %y : !q
    }
    ```
  }];
}

defvar Flash_PackedQueries = (ins Optional<Flash_Array<Flash_Integers, [1]>>:$query_starts,
                                  Optional<Index>:$max_query_length);
defvar Flash_PackedQueriesFormat = [{
  `queries` `(` $query_starts `:` type($query_starts) `,` `max` $max_query_length `)` |
}];

defvar Flash_PackedTokens = !con(Flash_PackedQueries, (ins
  Optional<Flash_Array<Flash_Integers, [1]>>:$key_starts, Optional<Index>:$max_key_length));
defvar Flash_PackedTokensFormat = Flash_PackedQueriesFormat # [{
  `keys` `(` $key_starts `:` type($key_starts) `,` `max` $max_key_length `)` |
}];

def Flash_VarlenAttentionOp :
    Flash_ForwardOp<"varlen_attention", Flash_PackedTokens, Flash_PackedTokensFormat> {
  let summary = "Attention over sequences that are packed end to end";
  let description = [{
    As `flash.attention`, but sequence b owns the tokens from `starts[b]` up to `starts[b + 1]`,
    and `max` bounds every sequence's length. Packed queries are [T, H, D] in the order of their
    layout, as is the output, and `lse` is [H, T]. The scales of packed keys are [G, T]. Without
    `queries` the queries are dense, and without `keys` the keys and values are.

    Sq and Sk are each sequence's own lengths, and i and j count from its start, in the optional
    operands too. Rows that no sequence owns keep the destination's contents; without a destination
    they are zero, with an `lse` of -infinity. The probabilities are as large as the bounds, and +0
    past the lengths. `empty_rows` ranges over the sequence's own keys.

    - (addressing) Queries, keys or both are packed, and each table comes with its bound.
    - (same-size) A table of starts has B + 1 entries.
    - (covers-bound) An optional operand's i or j axis is at least as long as the bound.
    - (tables) At run time, starts never decrease, and keep within the tokens and the bound.

    ```mlir
    !tokens = tensor<?x8x64xf16>
    func.func @three_sequences(%x: !tokens, %starts: tensor<4xi32>, %max: index) -> !tokens {
      %y = flash.varlen_attention %x, %x, %x layout<thd>
          queries(%starts : tensor<4xi32>, max %max) keys(%starts : tensor<4xi32>, max %max)
          : !tokens, !tokens, !tokens -> !tokens
      return %y : !tokens
    }
    ```
  }];
}

def Flash_PagedAttentionOp : Flash_ForwardOp<"paged_attention",
    !con(Flash_PackedQueries, (ins Optional<Flash_Array<Flash_Integers, [2]>>:$page_table,
                                   Optional<Flash_Array<Flash_Integers, [1]>>:$key_lengths)),
    Flash_PackedQueriesFormat # [{
      `pages` `(` $page_table `:` type($page_table) `,` `lengths` $key_lengths `:`
                  type($key_lengths) `)` |
    }]> {
  let summary = "Attention over a paged cache of keys and values";
  let description = [{
    As `flash.varlen_attention`, but `key` and `value` are pools of pages: in their layouts, `b`
    counts pages and `s` the P slots of a page. Sequence b has `lengths[b]` keys, of which key j
    lies in page `table[b, j / P]` at slot `j % P`. Sequences may share pages. Other slots and
    table entries are never used, whatever they hold. The bound on Sk is P times the table's width.
    Scales are pools too, always [pages, G, P].

    - (addressing) `pages` is given.
    - (inference) There is no dropout, and the probabilities are not returned.
    - (tables) At run time, lengths fit the table, and the entries in use name pages of the pool.

    ```mlir
    !q = tensor<3x1x8x64xf16>
    !pool = tensor<100x16x2x64xf16>
    func.func @decode(%q: !q, %k: !pool, %v: !pool, %table: tensor<3x20xi32>,
                      %lengths: tensor<3xi32>) -> !q {
      %y = flash.paged_attention %q, %k, %v layout<bshd>
          pages(%table : tensor<3x20xi32>, lengths %lengths : tensor<3xi32>) : !q, !pool, !pool -> !q
      return %y : !q
    }
    ```
  }];
}

defvar Flash_GradientOperands = (ins
  Flash_Array<Flash_Floats, [3, 4]>:$output,
  Flash_Array<[F32], [2, 3]>:$lse,
  Flash_Array<Flash_Floats, [3, 4]>:$grad_output,
  Optional<Flash_Array<[F32], [2, 3]>>:$grad_lse,
  Optional<Flash_Array<Flash_Floats, [3, 4]>>:$query_destination,
  Optional<Flash_Array<Flash_Floats, [3, 4]>>:$key_destination,
  Optional<Flash_Array<Flash_Floats, [3, 4]>>:$value_destination,
  Optional<Flash_Array<[F32], [4]>>:$bias_destination,
  Optional<Flash_Array<[F32], [1]>>:$sinks_destination
);

def Flash_AttentionGradOp : Flash_CallOp<"attention_grad",
    !con(Flash_FormulaOperands, Flash_PackedTokens, Flash_GradientOperands,
         (ins Variadic<AnyTypeOf<[RankedTensorOf<[F32]>, MemRefOf<[F32]>]>>:$capture_sums),
         Flash_LaterOperands),
    !con(Flash_FormulaAttributes, (ins OptionalAttr<DenseI64ArrayAttr>:$differentiated_captures))> {
  let summary = "The gradients of dense or packed attention";
  let description = [{
    Takes the operands and clauses of a `flash.attention` or `flash.varlen_attention`, what that op
    returned (`saved`), the gradient of its output, and perhaps that of its `lse`. With p for
    exp(s - lse), and the other names as there:

    ```text
    row        = grad_lse - dot(grad_output, output)
    grad_s     = p * (z * dot(grad_output, value[j]) + row)
    grad_dot   = grad_s * scale * (1 - tanh(scale * dot(query[i], key[j]) / cap) ^ 2)
    grad_query = sum over j of grad_dot * key[j]
    grad_key   = sum over i and a group's heads of grad_dot * query[i]
    grad_value = sum over i and a group's heads of z * p * grad_output[i]
    grad_bias  = grad_s, summed over the axes that broadcast
    grad_sinks = sum over b and i of exp(sinks[h] - lse) * row
    ```

    The results are the gradients of query, key and value, and then, if they are wanted, those of
    the bias and of the sinks, which differ in rank. Each has its operand's shape and layout.
    Packed tokens that no sequence owns, and a bias past the bounds, keep the destination's
    contents; without a destination they are zero. On memrefs the op has no results.

    With a score function, `grad_s` passes through its derivative first. `grad_captures` names some
    captures by number, and for each an array of its shape in f32. Their gradients are added to
    those, in an order that does not depend on the number of threads, and are the last results.

    The constraints of the forward ops hold, and:

    - (wide-keys) Keys and values do not have 8 bits.
    - (gradients) Each result has its operand's type, but with f32 for bias and sinks.
    - (sink-gradients) Sinks whose gradient is returned do not broadcast.
    - (derivative) Each op between the score, or a capture with a gradient, and the score function's
      result has a derivative.

    ```mlir
    !x = tensor<2x128x8x64xf16>
    !lse = tensor<2x8x128xf32>
    func.func @gradients(%q: !x, %k: !x, %v: !x, %y: !x, %lse: !lse, %dy: !x) -> (!x, !x, !x) {
      %dq, %dk, %dv = flash.attention_grad %q, %k, %v layout<bshd> saved(%y, %lse : !x, !lse)
          grad_output(%dy : !x) mask<causal> : !x, !x, !x -> !x, !x, !x
      return %dq, %dk, %dv : !x, !x, !x
    }
    ```
  }];

  let assemblyFormat = !strconcat([{
    $query `,` $key `,` $value `layout` `` $layout
    `saved` `(` $output `,` $lse `:` type($output) `,` type($lse) `)`
    `grad_output` `(` $grad_output `:` type($grad_output) `)`
    oilist(`grad_lse` `(` $grad_lse `:` type($grad_lse) `)` |
  }], Flash_PackedTokensFormat, Flash_FormulaFormat, [{
      | `query_into` `(` $query_destination `:` type($query_destination) `)`
      | `key_into` `(` $key_destination `:` type($key_destination) `)`
      | `value_into` `(` $value_destination `:` type($value_destination) `)`
      | `bias_into` `(` $bias_destination `:` type($bias_destination) `)`
      | `sinks_into` `(` $sinks_destination `:` type($sinks_destination) `)`
      | `grad_captures` `(` custom<Stripped>($differentiated_captures)
          `into` $capture_sums `:` type($capture_sums) `)`
    )
    attr-dict `:` type($query) `,` type($key) `,` type($value) (`->` type($results)^)?
    `` custom<Functions>($functions)
  }]);

  let builders = [OpBuilder<(ins "const ::mlir::flash::AttentionOperands &":$operands,
                                 "const ::mlir::flash::AttentionOptions &":$options,
                                 "const ::mlir::flash::GradientOperands &":$gradients)>];
  let ownDeclarations = [{
    GradientOperands getGradientOperands();

    /// Results; null if they are not wanted, or on memrefs.
    ::mlir::Value getGradBias();
    ::mlir::Value getGradSinks();

    /// The operand whose gradient the result is.
    ::mlir::Value getDifferentiated(::mlir::OpResult result);
  }];
}

defvar Flash_InFunctions =
    ParentOneOf<["AttentionOp", "VarlenAttentionOp", "PagedAttentionOp", "AttentionGradOp"]>;

def Flash_ReadOp : Flash_Op<"read", [NoMemoryEffect, Flash_InFunctions]> {
  let summary = "Reads a captured array, in the functions of an attention op";
  let description = [{
    Gives an element of the op's capture with this number.

    - (read) The capture exists, and has this element type and as many axes as there are indices.
    - (read-range) At run time the indices are in range for every b, h, i and j, up to the bounds of
      packed lengths. One that is not stops the program, unless the kernel skips that element.

    ```mlir
    !x = tensor<1x8x512x64xf32>
    func.func @forget_gate(%q: !x, %k: !x, %v: !x, %decay: tensor<8x512xf32>) -> !x {
      %y = flash.attention %q, %k, %v layout<bhsd> mask<causal> captures(%decay : tensor<8x512xf32>)
          : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
        %now = flash.read 0[%h, %i] : f32
        %then = flash.read 0[%h, %j] : f32
        %since = arith.subf %now, %then : f32
        %score = arith.addf %s, %since : f32
        flash.yield %score : f32
      }
      return %y : !x
    }
    ```
  }];
  let arguments = (ins I64Attr:$capture, Variadic<Index>:$indices);
  let results = (outs AnyTypeOf<Flash_Scalars>:$result);
  let assemblyFormat = "$capture `` `[` $indices `]` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Flash_YieldOp : Flash_Op<"yield", [Pure, ReturnLike, Terminator, Flash_InFunctions]> {
  let summary = "Ends the functions of an attention op";
  let description = [{
    - (yield) It gives a score in f32, a mask in i1, or both in that order.

    ```mlir
    !x = tensor<1x8x512x64xf32>
    func.func @prefix_lm(%q: !x, %k: !x, %v: !x, %prefix: tensor<index>) -> !x {
      %y = flash.attention %q, %k, %v layout<bhsd> captures(%prefix : tensor<index>)
          : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
        %length = flash.read 0[] : index
        %is_earlier = arith.cmpi sle, %j, %i : index
        %is_prefix = arith.cmpi slt, %j, %length : index
        %visible = arith.ori %is_earlier, %is_prefix : i1
        flash.yield %visible : i1
      }
      return %y : !x
    }
    ```
  }];
  let arguments = (ins Variadic<AnyTypeOf<[F32, I1]>>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 1;
}

#endif // FLASH_DIALECT_ATTENTIONOPS_TD
