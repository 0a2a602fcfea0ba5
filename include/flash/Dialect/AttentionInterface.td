#ifndef FLASH_DIALECT_ATTENTIONINTERFACE_TD
#define FLASH_DIALECT_ATTENTIONINTERFACE_TD

include "mlir/IR/OpBase.td"

def Flash_AttentionOpInterface : OpInterface<"AttentionOpInterface"> {
  let cppNamespace = "::mlir::flash";
  let description = [{
    Dense, packed or paged attention. A pass reads an op as two plain structs, changes them, and
    hands them to `createAttention`.
  }];
  let methods = [
    InterfaceMethod<"The operands, null where absent.",
                    "::mlir::flash::AttentionOperands", "getAttentionOperands">,
    InterfaceMethod<"The attributes.", "::mlir::flash::AttentionOptions", "getOptions">
  ];
  let extraSharedClassDeclaration = [{
    /// Whether the op works on memrefs, and so has no results.
    bool hasBufferSemantics() { return ::llvm::isa<::mlir::MemRefType>($_op->getOperand(0).getType()); }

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
  let verify = [{ return ::mlir::flash::detail::verifyAttention($_op); }];
}

#endif // FLASH_DIALECT_ATTENTIONINTERFACE_TD
