// How the attention ops are tied to the table of operands, flashrt/operands.def, and stored.
#ifndef FLASH_DIALECT_ATTENTIONBASE_TD
#define FLASH_DIALECT_ATTENTIONBASE_TD

include "flash/Dialect/AttentionInterface.td"
include "flash/Dialect/FlashDialect.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// An array's constraint in C++, such as `{FLASHRT_I32, FLASHRT_I64}, {1}`.
class Flash_ConstraintInCpp<Flash_Array array> {
  defvar dtypes = !foreach(type, array.elementTypes,
                           "FLASHRT_" # !if(!eq(type, I1), "BOOL", !cast<string>(type)));
  string text = "{" # !interleave(dtypes, ", ") # "}, {" # !interleave(array.possibleRanks, ", ") # "}";
}

// Looks an operand up in the table, in C++ that compiles only if the two agree.
class Flash_SlotInCpp<string name, TypeConstraint type> {
  defvar base = !if(!isa<Optional>(type), !cast<Optional>(type).baseType, type);
  string text = !if(!isa<Variadic>(type), "findList(\"" # name # "\")",
      "findSlot(\"" # name # "\"" # !if(!isa<Flash_Array>(base),
          ", " # Flash_ConstraintInCpp<!cast<Flash_Array>(base)>.text, "") # ")");
}

// Attention or its gradient. What this declares is defined in lib/Dialect: see OperandSlots.h,
// StoredForms.h and AttentionOps.cpp.
class Flash_CallOp<string mnemonic, dag operands, dag attributes, list<Trait> traits = []> :
    Flash_Op<mnemonic, !listconcat([
      AttrSizedOperandSegments, IsolatedFromAbove,
      DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>,
      DeclareOpInterfaceMethods<Flash_AttentionCallOpInterface>,
      DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
      DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface, ["reifyResultShapes"]>], traits)> {
  let arguments = !con(operands, attributes);
  let results = (outs Variadic<RankedTensorOf<Flash_Floats>>:$results);
  let regions = (region VariadicRegion<SizedRegion<1>>:$functions);
  let skipDefaultBuilders = 1;
  let useCustomPropertiesEncoding = 1;

  code ownDeclarations = "";
  let extraClassDeclaration = ownDeclarations # [{
    /// Where each operand lies in the plain structs, in the op's order.
    static ::llvm::ArrayRef<const OperandSlot *> getOperandSlots();

    static void populateDefaultAttrs(const ::mlir::OperationName &, ::mlir::NamedAttrList &attrs);
  }];

  defvar slots = !foreach(n, !range(!size(operands)),
      Flash_SlotInCpp<!getdagname(operands, n), !getdagarg<TypeConstraint>(operands, n)>.text);
  let extraClassDefinition = [{
    ArrayRef<const OperandSlot *> $cppClass::getOperandSlots() {
      static constexpr std::array kOwn = {}] # !interleave(slots, ",\n") # [{};
      static_assert(isComplete(kOwn), "the table of operands has a row that this op lacks");
      return kOwn;
    }

    AttentionOperands $cppClass::getAttentionOperands() { return readOperands(*this).first; }
    AttentionOptions $cppClass::getOptions() { return readOptions(*this); }
    OpOperand *$cppClass::findOperand(const OperandRow &row) { return findOpOperand(*this, row); }

    void $cppClass::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
      for (auto [argument, name] : llvm::zip(region.getArguments(), kFunctionArgNames))
        setName(argument, name);
    }

    void $cppClass::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
      getAttentionEffects(*this, effects);
    }

    LogicalResult $cppClass::reifyResultShapes(OpBuilder &builder,
                                               ReifiedRankedShapedTypeDims &shapes) {
      return reifyShapes(*this, builder, shapes);
    }

    LogicalResult $cppClass::readProperties(DialectBytecodeReader &reader, OperationState &state) {
      return readStoredProperties<$cppClass>(reader, state);
    }

    void $cppClass::writeProperties(DialectBytecodeWriter &writer) {
      writer.writeAttribute(getPropertiesAsAttr(getContext(), getProperties()));
    }

    void $cppClass::populateDefaultAttrs(const OperationName &, NamedAttrList &attrs) {
      extendSegmentSizes(attrs, getOperandSlots().size());
    }
  }];
}

#endif // FLASH_DIALECT_ATTENTIONBASE_TD
