#ifndef FLASH_RECOGNITION_PASSES_TD
#define FLASH_RECOGNITION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ImportTorchAttentionPass : Pass<"flash-import-torch-attention"> {
  let summary = "Spell out tm_tensor.attention in linalg";
  let description = [{
    torch-mlir keeps PyTorch's fused attention as `tm_tensor.attention`, with heads folded into the
    batch, KV heads repeated and the mask materialised. This pass replaces it with its formula, in
    which `--flash-recognize` finds the structure as it would in an eager model.
  }];
  let dependentDialects = ["arith::ArithDialect", "linalg::LinalgDialect", "math::MathDialect",
                           "tensor::TensorDialect"];
}

def RecognizePass : Pass<"flash-recognize"> {
  let summary = "Replace attention written in linalg with flash.attention";
  let description = [{
    The core of `--flash-fuse`. It expects calls to be inlined. Each softmax is either fused with its
    products, mask, bias and layouts, or left untouched. Ops that die are erased.

    A mask that is added passes gradients on even where it swallows the score, in a framework that
    differentiates op by op. That shows only in rows that see no key, and `gradients` keeps it.
  }];
  let options = [
    Option<"strict", "strict", "bool", "false", "Fail if a softmax is left alone, and say why">,
    Option<"gradients", "gradients", "bool", "false", "Keep the gradients that autodiff gives too">,
    Option<"functions", "functions", "bool", "true",
           "Use score and mask functions for what no clause covers, in place of dense operands">
  ];
  let dependentDialects = ["flash::FlashDialect", "affine::AffineDialect", "arith::ArithDialect",
                           "cf::ControlFlowDialect", "linalg::LinalgDialect", "math::MathDialect",
                           "tensor::TensorDialect"];
}

def GroupKvPass : Pass<"flash-group-kv"> {
  let summary = "Give attention ops each KV head once";
  let description = [{
    Where adjacent heads of both the keys and the values are provably copies of one head, however
    the copies were made, the op reads that head instead.
  }];
  let dependentDialects = ["flash::FlashDialect", "arith::ArithDialect", "cf::ControlFlowDialect",
                           "linalg::LinalgDialect", "math::MathDialect", "tensor::TensorDialect"];
}

def PrintElementsPass : Pass<"flash-print-elements"> {
  let summary = "Print the expressions that the recogniser sees";
  let description = [{
    For each reduction, softmax and returned tensor, prints one element as a formula of its indices.
    Element-wise ops and views are looked through, so the formulas mention only each other, the
    arguments, and ops that are not understood. Then it prints how each softmax is read as
    attention, or why it is not. It expects calls to be inlined, writes to standard error, and
    changes nothing.
  }];
}

def ReportPass : Pass<"flash-report"> {
  let summary = "Say what was fused, and why the rest was not";
  let description = [{
    Gives one row for each attention op, with its source location, shape, mask and kernel, and one
    for each softmax that is left, with the reason. Run it after `--flash-fuse`. It changes nothing.
  }];
  let options = [
    Option<"format", "format", "ReportFormat", "ReportFormat::Table", "How to give the facts", [{
      llvm::cl::values(
        clEnumValN(ReportFormat::Table, "table", "A table for people"),
        clEnumValN(ReportFormat::Json, "json", "One JSON object"),
        clEnumValN(ReportFormat::Remarks, "remarks", "A remark at each location"),
        clEnumValN(ReportFormat::Html, "html", "A page that also draws each distinct mask"))
    }]>,
    Option<"output", "output", "std::string", "",
           "A file for the table, JSON or page, or - for standard output; by default standard error">,
    Option<"target", "target", "std::string", "\"cpu\"", "The target whose kernels are named">,
    Option<"strict", "strict", "bool", "false", "Fail if a softmax is left alone">
  ];
}

#endif // FLASH_RECOGNITION_PASSES_TD
