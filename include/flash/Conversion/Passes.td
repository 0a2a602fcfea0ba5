#ifndef FLASH_CONVERSION_PASSES_TD
#define FLASH_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ToRuntimePass : Pass<"flash-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Turns flash ops on memrefs into calls to libflashrt";
  let description = [{
    Expects bufferized IR whose deallocations are placed. Each attention op, `flash.cache_append`,
    `flash.unpad` and `flash.pad` becomes a check of its dynamic sizes, a parameter struct, one call
    and a `cf.assert` on the status. No operand is copied.

    With `device-buffers`, memrefs lie on the card. Each function marks one `!llvm.ptr` argument
    `flash.stream`, and may mark one `memref<?xi8>` argument `flash.workspace`.
  }];
  let options = [
    Option<"device", "device", "std::string", [{"cpu"}], "cpu, cuda or reference">,
    Option<"deviceBuffers", "device-buffers", "bool", "false",
           "Buffers are in the card's memory, rather than staged to it">,
    Option<"validate", "validate", "bool", "false",
           "With device buffers, wait for the stream and check the tables before each launch">,
    Option<"printErrors", "print-errors", "bool", "true",
           "Write the runtime's reason to standard error before the assertion fails">
  ];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::linalg::LinalgDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"];
}

def ToCallsPass : Pass<"flash-to-calls", "::mlir::ModuleOp"> {
  let summary = "Turns attention on tensors into calls of external functions";
  let description = [{
    For a host that cannot link Flash, as when its MLIR is another. Run it after `--flash-legalize`.
    Each attention op becomes a `func.call` on tensors, and every other flash op is decomposed, so
    only upstream ops remain. The host implements the functions with a few lines around
    `libflashrt`; `docs/embedding.md` gives their signature.
  }];
  let options = [
    Option<"device", "device", "std::string", [{"cpu"}], "cpu, cuda or reference">
  ];
}

def RefuseHostAccessPass : Pass<"flash-refuse-host-access"> {
  let summary = "Fails if anything but a flash op allocates, reads or writes a memref";
  let description = [{
    `--flash-pipeline` generates code for the CPU alone, which cannot touch the card's memory. With
    `device-buffers` this pass therefore admits only views and flash ops.
  }];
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

#endif // FLASH_CONVERSION_PASSES_TD
