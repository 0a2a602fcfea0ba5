#ifndef FLASH_PARALLEL_PASSES_TD
#define FLASH_PARALLEL_PASSES_TD

include "mlir/Pass/PassBase.td"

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

def ToMpiPass : Pass<"flash-to-mpi", "::mlir::ModuleOp"> {
  let summary = "Turns the exchanges between ranks into calls to libflashmpi";
  let description = [{
    Run it just before bufferization. Each `shard` op that `--flash-sequence-parallel` made becomes
    a call on buffers and a `cf.assert` on its status. The module's `flash.ranks` then says how many
    processes must run it.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::bufferization::BufferizationDialect",
                           "::mlir::cf::ControlFlowDialect", "::mlir::func::FuncDialect",
                           "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
                           "::mlir::tensor::TensorDialect"];
}

#endif // FLASH_PARALLEL_PASSES_TD
