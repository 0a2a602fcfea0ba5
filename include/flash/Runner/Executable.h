// Compiles a graph and runs it in this process.
#ifndef FLASH_RUNNER_EXECUTABLE_H
#define FLASH_RUNNER_EXECUTABLE_H

#include "flash/Runner/Array.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace mlir::flash {

struct CompileOptions {
  /// The function to run; by default `main`, or the only public one.
  std::string entry;
  /// Where attention runs: cpu, cuda or reference.
  std::string device = "cpu";
  /// Without it, nothing is recognised and flash ops are decomposed.
  bool fuse = true;
  /// Without it, compiling is quicker and running slower.
  bool optimize = true;
  /// How many processes share each sequence. More than one need libflashmpi to be loaded.
  int ranks = 1;
  /// More options for --flash-pipeline, as in "padded-rows=zero".
  std::string pipelineOptions;
  /// Whose instructions the code may use: "native", or a name that LLVM knows, such as "x86-64-v3".
  std::string cpu = "native";
};

/// What a function takes and returns. A scalar is an array of rank 0.
struct Signature {
  SmallVector<ArrayType> arguments;
  SmallVector<ArrayType> results;
  /// The `flash.*` attributes of each.
  SmallVector<DictionaryAttr> argumentAttributes, resultAttributes;

  /// Reports problems through the context's diagnostics.
  static FailureOr<Signature> of(ModuleOp module, StringRef entry = {});
};

class Executable {
public:
  /// Compiles a copy of `module`, reporting problems through its context's diagnostics. The context
  /// comes from a registry given to registerEverything(). It holds the weights, so it must outlive
  /// the result.
  static FailureOr<Executable> compile(ModuleOp module, const CompileOptions &options = {});

  /// That of the compiled function, which the pipeline's options may have changed.
  const Signature &getSignature() const { return signature; }

  /// Calls the graph. The inputs must have the signature's types. Only those that it marks as
  /// `inPlace` are modified, and they may overlap no other.
  llvm::Expected<SmallVector<Array>> run(ArrayRef<Array> inputs) const;

private:
  Signature signature;
  std::shared_ptr<llvm::orc::LLJIT> jit;
  void (*function)(void *words) = nullptr;
  int32_t (*conclude)(int32_t) = nullptr; ///< flashmpi_conclude, if the program has ranks.
};

} // namespace mlir::flash

#endif // FLASH_RUNNER_EXECUTABLE_H
