#ifndef FLASH_TRANSFORMS_PASSES_TD
#define FLASH_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

// The dialects that an Emitter writes.
defvar Flash_Emitted = ["::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
                        "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
                        "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
                        "::mlir::tensor::TensorDialect"];

def DecomposePass : Pass<"flash-decompose"> {
  let summary = "Spells flash ops out in linalg";
  let description = [{
    Expects ops on tensors. The result follows each op's formula exactly, and holds the whole
    query-by-key matrix: it is the fallback and the cross-check.
  }];
  let options = [
    Option<"dataMovementOnly", "data-movement-only", "bool", "false",
           "Keep attention, and the ops that bufferize without a copy">
  ];
  let dependentDialects = Flash_Emitted;
}

def ExpandKvPass : Pass<"flash-expand-kv"> {
  let summary = "Gives every query head a key and value head of its own";
  let description = [{
    Puts `flash.repeat_kv` before each attention on tensors whose heads are grouped. An op whose
    head counts are dynamic stays, with a remark.
  }];
}

def UnpadPass : Pass<"flash-unpad"> {
  let summary = "Runs padded batches on their real tokens only";
  let description = [{
    Turns each `flash.attention` on tensors that has a padding mask into `flash.varlen_attention`,
    or says in a remark why not. Neighbouring ops that work token by token run on packed tokens too,
    wherever nothing reads their padded rows. With `padded-rows=zero` a function's return does not
    count as reading them, so a stack of layers has one `flash.unpad` and one `flash.pad`.

    Layers share their indices if their masks are one value, so run `--cse` first.
  }];
  let options = [
    Option<"paddedRows", "padded-rows", "::mlir::flash::PaddedRows",
           "::mlir::flash::PaddedRows::Keep", "Whether results at padded positions matter",
           "::mlir::flash::paddedRowsValues()">,
    Option<"skipCopies", "skip-copies", "bool", "false",
           "Leave attention alone if its padded queries are needed and its keys are not packed yet">
  ];
  let dependentDialects = !listconcat(Flash_Emitted, ["::mlir::affine::AffineDialect"]);
}

def PageCachePass : Pass<"flash-page-cache", "::mlir::ModuleOp"> {
  let summary = "Turns a decoder into a serving step over a paged cache";
  let description = [{
    Expects fused attention on tensors. A cache is an argument that is extended by concatenation,
    or updated at run-time positions, and then attended to and returned. A function that has some,
    and no caller, becomes a step that takes any number of new tokens for each of any number of
    sequences. Each token gets what the function gives it when its sequence is fed alone, one
    token at a time and without padding.

    The caches, their padding mask and their positions leave the signature. Other arguments and
    results have a row for each token, unless they are weights. After them come `starts`, the page
    table, `lengths`, and a memref for each pool; `flash.role` says which is which. A function that
    cannot be proved to work this way stays as it is, with a remark.
  }];
  let options = [
    Option<"pageSize", "page-size", "unsigned", "64", "The tokens in a page">,
    Option<"cacheType", "cache-type", "::mlir::flash::CacheType",
           "::mlir::flash::CacheType::Same", "What the pools hold; 8 bits change the results",
           "::mlir::flash::cacheTypeValues()">,
    Option<"lastTokens", "last-tokens", "bool", "false",
           "Return a row for each sequence, that of its last token">,
    Option<"strict", "strict", "bool", "false", "Fail rather than leave a function as it is">
  ];
  let dependentDialects =
      !listconcat(Flash_Emitted, ["::mlir::bufferization::BufferizationDialect"]);
}

def LegalizePass : Pass<"flash-legalize"> {
  let summary = "Fits attention to the kernels of a target";
  let description = [{
    Reads the runtime's table of kernels. Pads head widths to reach the best kernel, expands
    grouped heads where they are not supported, and decomposes what no kernel covers, with a remark
    that says why. Every attention op that remains has a kernel.
  }];
  let options = [
    Option<"target", "target", "std::string", [{"cpu"}],
           "cpu, sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120">,
    Option<"strict", "strict", "bool", "false", "Fail rather than decompose">,
    ListOption<"withhold", "withhold", "std::string",
               "Features to do without, such as grouped-heads or window; 'kernels' for all">
  ];
  let dependentDialects = Flash_Emitted;
}

def BackwardPass : Pass<"flash-backward", "::mlir::ModuleOp"> {
  let summary = "Makes the backward function of a function built from flash ops";
  let description = [{
    Beside `@f` it puts `@f_backward`, which takes the arguments of `@f` and then a gradient for
    each result that is a tensor of floats, and returns the gradients of the arguments. It runs
    attention forward again, unless `save` is set. Then `@f_forward` returns the results of `@f`
    and each attention's output and `lse`, which `@f_backward` takes after the arguments.

    An op that may read memory or have side effects never runs again. If a gradient needs its
    result, that is saved too, or without `save` is an error. `flash.sequence_axis` is kept.
  }];
  let options = [
    ListOption<"functions", "functions", "std::string",
               "Which to differentiate; by default the public ones that hold a flash op">,
    ListOption<"arguments", "arguments", "unsigned",
               "The arguments whose gradients are wanted; by default all that can have one">,
    Option<"save", "save", "bool", "false", "Keep attention's results rather than recompute them">
  ];
  let dependentDialects = Flash_Emitted;
}

def AddDestinationsPass : Pass<"flash-add-destinations"> {
  let summary = "Gives each result of attention a tensor.empty to write into";
  let description = [{
    `--eliminate-empty-tensors` can then direct the result into the buffer where it ends up, such
    as a slice of a larger tensor or a caller's argument. Where packed attention may leave rows
    unwritten, the tensor is first filled with zeros, or for an `lse` with -infinity.
  }];
  let dependentDialects = Flash_Emitted;
}

def SequenceParallelPass : Pass<"flash-sequence-parallel", "::mlir::ModuleOp"> {
  let summary = "Spreads attention and its gradient over ranks";
  let description = [{
    Turns a program on whole sequences into the one that each of `ranks` processes runs. A rank
    holds a slice of the tokens. `shard.all_to_all` trades it for a slice of the heads, attention
    runs on those, and a second exchange trades back. Work that goes token by token stays on the
    slice, and anything else gets the whole tensor from `shard.all_gather`.

    An argument or result with the attribute `flash.sequence_axis` becomes the rank's slice along
    that axis. All others are whole, and the same on every rank. Expects tensors.
  }];
  let options = [Option<"ranks", "ranks", "int", "1", "How many processes share each sequence">];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::linalg::LinalgDialect", "::mlir::scf::SCFDialect",
                           "::mlir::shard::ShardDialect", "::mlir::tensor::TensorDialect"];
}

#endif // FLASH_TRANSFORMS_PASSES_TD
