// The steps of runGraphFile(). Each prints its own errors.
#ifndef FLASH_RUNNER_DRIVER_STEPS_H
#define FLASH_RUNNER_DRIVER_STEPS_H

#include "flash/Runner/Driver.h"

namespace mlir::flash::driver {

/// Prints an error. Problems in the graph itself go through MLIR's diagnostics instead.
LogicalResult report(const Twine &message);
LogicalResult report(llvm::Error error);

// Options.cpp

/// Whether the graph is fused, which --pipeline-options may also decide.
bool isFused(const CompileOptions &options);

/// Refuses values that are out of range, and flags that exclude each other.
LogicalResult checkOptions(const Job &job, const RunOptions &options);

/// Refuses ranks whose options differ, except in their threads and in the names of their files.
LogicalResult checkSameOptions(const Job &job, const RunOptions &options);

// Folder.cpp

/// The runs that the options ask for, all of one graph. That is one run, unless they name the
/// folder of an export: then there is one for each sample in it, with that sample's files.
FailureOr<std::vector<RunOptions>> expandFolder(const RunOptions &options);

// Arguments.cpp

/// The graph's arguments, from files or at random. Refuses ranks whose arguments differ.
FailureOr<SmallVector<Array>> getArguments(const Job &job, const RunOptions &options,
                                           const Signature &signature);

/// The arrays of --expect.
FailureOr<SmallVector<Array>> readExpected(const RunOptions &options, const Signature &signature);

// Compare.cpp

/// Holds results to what they should be, and says how far they are from it.
class Judge {
public:
  Judge(ModuleOp module, const RunOptions &options);

  /// `name` says what is compared, and `source` where `expected` is from.
  bool matches(const Twine &name, const Array &result, const Array &expected,
               const Twine &source) const;

private:
  double tolerance, absoluteTolerance;
  bool fused;
};

// Emit.cpp

/// The object and the header of --emit.
std::vector<std::string> getEmittedPaths(const std::string &prefix);

LogicalResult emitGraph(ModuleOp module, const std::string &prefix, const CompileOptions &options);

} // namespace mlir::flash::driver

#endif // FLASH_RUNNER_DRIVER_STEPS_H
