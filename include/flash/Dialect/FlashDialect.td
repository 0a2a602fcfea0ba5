#ifndef FLASH_DIALECT_FLASHDIALECT_TD
#define FLASH_DIALECT_FLASHDIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Flash_Dialect : Dialect {
  let name = "flash";
  let cppNamespace = "::mlir::flash";
  let summary = "Fused attention, and the data movement around it";
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasCanonicalizer = 1;
  let extraClassDeclaration = [{
  private:
    void addAttentionOps();
    void addDataOps();
  }];
}

class Flash_Op<string mnemonic, list<Trait> traits = []> : Op<Flash_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

defvar Flash_Floats = [F32, F16, BF16];
defvar Flash_CacheElements = !listconcat(Flash_Floats, [I8, F8E4M3FN]);
defvar Flash_Integers = [I32, I64];

class Flash_Array<list<Type> elements, list<int> ranks> :
    AnyTypeOf<[TensorRankOf<elements, ranks>, MemRefRankOf<elements, ranks>], "",
              "::mlir::ShapedType"> {
  list<Type> elementTypes = elements;
  list<int> possibleRanks = ranks;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Flash_Enum<string name, string summary, list<EnumCase> cases> :
    I32Enum<name, summary, cases> {
  let cppNamespace = "::mlir::flash";
}

class Flash_EnumAttr<EnumInfo info, string mnemonic> : EnumAttr<Flash_Dialect, info, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

def Flash_Mask : Flash_Enum<"Mask", "which keys a query's position lets it see", [
  I32EnumCase<"None", 0, "none">,
  I32EnumCase<"Causal", 1, "causal">]>;
def Flash_MaskAttr : Flash_EnumAttr<Flash_Mask, "mask">;

def Flash_Alignment : Flash_Enum<"Alignment", "where the queries stand among the keys", [
  I32EnumCase<"TopLeft", 0, "top_left">,
  I32EnumCase<"BottomRight", 1, "bottom_right">]>;
def Flash_AlignmentAttr : Flash_EnumAttr<Flash_Alignment, "align">;

def Flash_EmptyRows : Flash_Enum<"EmptyRows", "the result of a row that sees no key", [
  I32EnumCase<"Zero", 0, "zero">,
  I32EnumCase<"Mean", 1, "mean">,
  I32EnumCase<"Fill", 2, "fill">,
  I32EnumCase<"Penalty", 3, "penalty">,
  I32EnumCase<"Nan", 4, "nan">,
  I32EnumCase<"FillThenBias", 5, "fill_then_bias">]>;

def Flash_EmptyRowsAttr : AttrDef<Flash_Dialect, "EmptyRows"> {
  let mnemonic = "empty_rows";
  let summary = "the result of a row that sees no key";
  let description = [{
    What hidden keys do to a row, and so what it gives when it sees no key.

    - `zero`: they are left out. A row with no score above -infinity is zero.
    - `nan`: the same, but such a row is NaN unless it has a sink above -infinity.
    - `mean`: they, and keys whose bias is -infinity, all score alike, below every finite score. A
      row that sees no key is then the mean of all values.
    - `fill(c)`: they score `c`, in every row. If no score is above -infinity, as `nan`.
    - `fill_then_bias(c)`: likewise, but `c` replaces only the capped product, and ALiBi and the bias
      are added to it.
    - `penalty(c)`: likewise, but they score their own score plus `c`.

    Without any key the output is zero, except that under `nan` a packed or paged sequence gives NaN.

    - (hidden-score) `c` is finite and at most -9984, which is -10000 in bf16.
  }];
  let parameters = (ins "::mlir::flash::EmptyRows":$kind,
                        OptionalParameter<"::mlir::FloatAttr">:$hiddenScore);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Flash_WindowAttr : AttrDef<Flash_Dialect, "Window"> {
  let mnemonic = "window";
  let summary = "inclusive distances from a query's position to the keys that it sees";
  let description = [{
    A side that is left out is unbounded.

    - (window-sides) No distance is negative.
  }];
  let parameters = (ins OptionalParameter<"std::optional<int64_t>">:$left,
                        OptionalParameter<"std::optional<int64_t>">:$right);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Flash_LayoutAttr : AttrDef<Flash_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "the order of the axes of query, key, value and result";
  let description = [{
    A layout is a permutation of `bhsd` (batch, head, sequence, width), or of `thd` for packed
    tokens. `<bshd>` holds for all four tensors, `<thd, bshd>` for query and result and then for
    key and value, and `<query = bshd, key = bhds, value = bhsd, result = bshd>` names each.
  }];
  let parameters = (ins "::mlir::flash::Layouts":$value);
  let hasCustomAssemblyFormat = 1;
}

#endif // FLASH_DIALECT_FLASHDIALECT_TD
