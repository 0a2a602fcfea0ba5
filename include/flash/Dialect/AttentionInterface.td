#ifndef FLASH_DIALECT_ATTENTIONINTERFACE_TD
#define FLASH_DIALECT_ATTENTIONINTERFACE_TD

include "mlir/IR/OpBase.td"

def Flash_AttentionCallOpInterface : OpInterface<"AttentionCallOpInterface"> {
  let cppNamespace = "::mlir::flash";
  let description = [{
    Attention or its gradient: one call of the runtime. `AttentionCall` reads and rebuilds any such
    op, and visits its operands by their axes.
  }];
  let methods = [
    InterfaceMethod<"The operands of the forward pass, null where absent.",
                    "::mlir::flash::AttentionOperands", "getAttentionOperands">,
    InterfaceMethod<"The attributes.", "::mlir::flash::AttentionOptions", "getOptions">,
    InterfaceMethod<"The operand for a row of the table, or null. For a result, its destination.",
                    "::mlir::OpOperand *", "findOperand",
                    (ins "const ::mlir::flash::OperandRow &":$row)>
  ];
  let extraSharedClassDeclaration = [{
    /// Whether the op works on memrefs, and so has no results.
    bool hasBufferSemantics() { return ::llvm::isa<::mlir::MemRefType>($_op->getOperand(0).getType()); }
  }];
  let verify = [{ return ::mlir::flash::detail::verifyAttention($_op); }];
}

def Flash_AttentionOpInterface :
    OpInterface<"AttentionOpInterface", [Flash_AttentionCallOpInterface]> {
  let cppNamespace = "::mlir::flash";
  let description = [{
    The forward pass: dense, packed or paged attention. A pass reads an op as two plain structs,
    changes them, and hands them to `createAttention`.
  }];
  let extraSharedClassDeclaration = [{
    /// The first result; null on memrefs.
    ::mlir::Value getOutput() {
      return $_op->getNumResults() > 0 ? $_op->getResult(0) : ::mlir::Value();
    }

    /// The second result; null if there is none.
    ::mlir::Value getLse() {
      return $_op->getNumResults() > 1 ? $_op->getResult(1) : ::mlir::Value();
    }

    /// The third result; null if there is none.
    ::mlir::Value getProbabilities() {
      return $_op->getNumResults() > 2 ? $_op->getResult(2) : ::mlir::Value();
    }
  }];
}

#endif // FLASH_DIALECT_ATTENTIONINTERFACE_TD
