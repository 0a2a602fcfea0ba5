include "mlir/Pass/PassBase.td"

def CheckLimits : Pass<"flash-host-check-limits", "ModuleOp"> {
  let summary = "Refuse a graph that is too large to compile";
  let description = [{
    Counts the ops in the body of each linalg op, and those of each function once its calls are
    inlined. Changes nothing.
  }];
}

def FuseElementwise : Pass<"flash-host-fuse", "ModuleOp"> {
  let summary = "Fuse element-wise work, and fold copies and biases into matrix products";
  let description = [{
    Generalizes named ops. Transposes and broadcasts then vanish into their users' indexing maps,
    a bias becomes the starting value of its product, and element-wise ops merge wherever that
    repeats no costly arithmetic. A product keeps the form that goes to the BLAS.
  }];
  let dependentDialects = ["affine::AffineDialect", "arith::ArithDialect", "cf::ControlFlowDialect",
                           "linalg::LinalgDialect", "math::MathDialect", "tensor::TensorDialect"];
}

def PrepareBuffers : Pass<"flash-host-prepare-buffers", "ModuleOp"> {
  let summary = "Give each op a destination of its own, and protect the arguments";
  let description = [{
    A shared empty, fill or broadcast would bufferize to one long-lived buffer and copies of it.
    Each user gets its own, made just before it. Arguments of public functions become read-only.
  }];
  let options = [
    Option<"linalgOnly", "linalg-only", "bool", "false",
           "Leave the destinations of other ops, such as insertions, where they are">
  ];
  let dependentDialects = ["bufferization::BufferizationDialect", "linalg::LinalgDialect",
                           "tensor::TensorDialect"];
}

def Bufferize : Pass<"flash-host-to-buffers", "ModuleOp"> {
  let summary = "Bufferize, with contiguous buffers into and out of functions";
  let description = [{
    Upstream's `one-shot-bufferize`, which passes a slice with dynamic strides off as contiguous.
    Such a slice is copied instead.
  }];
}

def FreeLocalBuffers : Pass<"flash-host-free-local-buffers", "ModuleOp"> {
  let summary = "Free each buffer that never leaves its block, after its last use";
  let description = [{
    Upstream's deallocation compares every pair of a block's buffers. This pass takes the plain
    ones, which are most, in linear time, and marks them so that it is left with the others.
  }];
  let dependentDialects = ["bufferization::BufferizationDialect", "memref::MemRefDialect"];
}

def HoistFrees : Pass<"flash-host-hoist-frees", "ModuleOp"> {
  let summary = "Move each remaining deallocation up to its buffer's last use";
  let description = [{
    Upstream's `optimize-allocation-liveness`, which takes quadratic time, on only those functions
    whose buffers `--flash-host-free-local-buffers` has not all freed.
  }];
  let dependentDialects = ["memref::MemRefDialect"];
}

def InsertChecks : Pass<"flash-host-insert-checks", "ModuleOp"> {
  let summary = "Turn bad indices, shapes and divisors into calls of flash_host_fail";
  let description = [{
    Guards loads, stores, views, integer divisions and the dynamic sizes of linalg ops on buffers,
    and lowers `cf.assert` the same way.
  }];
  let dependentDialects = ["affine::AffineDialect", "arith::ArithDialect", "cf::ControlFlowDialect",
                           "linalg::LinalgDialect", "LLVM::LLVMDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

def OutlineKernels : Pass<"flash-host-outline-kernels", "ModuleOp"> {
  let summary = "Turn each linalg op on buffers into a call";
  let description = [{
    A product calls `flash_host_multiply`. Any other op becomes a function of loops that LLVM can
    vectorise, run by `flash_host_parallel_for` if it is large. Equal functions are kept once, so
    a model's repeated layers are compiled once.
  }];
  let dependentDialects = ["affine::AffineDialect", "arith::ArithDialect", "func::FuncDialect",
                           "linalg::LinalgDialect", "LLVM::LLVMDialect", "memref::MemRefDialect",
                           "scf::SCFDialect"];
}

def ResolveViews : Pass<"flash-host-resolve-views", "ModuleOp"> {
  let summary = "Replace views of buffers by arithmetic on offsets and strides";
  let description = [{
    Upstream's `expand-strided-metadata`, extended to an axis that splits into several of dynamic
    size.
  }];
  let dependentDialects = ["affine::AffineDialect", "arith::ArithDialect", "memref::MemRefDialect"];
}

def ExpandMath : Pass<"flash-host-expand-math", "ModuleOp"> {
  let summary = "Rewrite the arithmetic that LLVM lacks or cannot vectorise";
  let options = [
    Option<"inlineFunctions", "inline-functions", "bool", "true",
           "Use polynomials for exp, tanh and erf, in place of calls to libm">
  ];
  let dependentDialects = ["arith::ArithDialect", "func::FuncDialect", "LLVM::LLVMDialect",
                           "math::MathDialect"];
}

def SplitBlocks : Pass<"flash-host-split-blocks", "ModuleOp"> {
  let summary = "Cut a function's long blocks into short ones";
  let description = [{
    `convert-scf-to-cf` moves the rest of the block at each loop or check, and records every move.
    In a deep model that takes quadratic time and memory.
  }];
  let dependentDialects = ["cf::ControlFlowDialect"];
}

def LowerToLLVM : Pass<"flash-host-to-llvm", "ModuleOp"> {
  let summary = "Convert to the LLVM dialect, allocating through libflashhost";
  let dependentDialects = ["LLVM::LLVMDialect"];
}
