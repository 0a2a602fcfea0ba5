#ifndef FLASH_TEST_RUNTIME_CALL_H
#define FLASH_TEST_RUNTIME_CALL_H

#include "Case.h"
#include "TableFunctions.h"

#include <map>

namespace conformance {

/// A case laid out in buffers for one device. Tests may tamper with the parameters and tensors.
class Call {
public:
  Call(const Case &c, flashrt_device device) : Call(c, device, c.dtype, c.cacheType) {}

  /// The same numbers held as f32, for the reference, whose output is then not rounded further.
  static Call exact(Case c) {
    c.viaFunctions = false;
    return {c, FLASHRT_DEVICE_REFERENCE, FLASHRT_F32, {}};
  }

  /// Skips the test if the case is outside what the device claims to do.
  void requireKernel() const;

  /// Copies the tensors to the device, makes the call, and copies the outputs back.
  flashrt_status forward();
  flashrt_status backward();
  flashrt_status validate();

  /// Takes the result, having checked that nothing else was written.
  Result collect();
  Result run();

  /// Replaces the tables of a packed, paged case by atoms that point into its page table.
  void useAtoms(const std::vector<flashrt_atom> &list, int64_t maxQueries);

  /// Gives it the workspace that its parameters now ask for.
  void addWorkspace();

  Tensor &tensor(const std::string &name) { return tensors.at(name); }
  flashrt_atom &atom(int64_t index);

  flashrt_attention_params params;
  flashrt_attention_gradients gradients;
  TableFunctions functions;

private:
  Call(const Case &c, flashrt_device device, flashrt_dtype elementType,
       std::optional<flashrt_dtype> cacheType);

  Tensor &addTensor(const std::string &name, flashrt_dtype dtype, const Index &sizes,
                    Storage storage = {});
  flashrt_view addFilled(const std::string &name, flashrt_dtype dtype, const Index &sizes,
                         const Field &field, const Storage &storage = {});
  void addQueries(flashrt_dtype dtype);
  void addKeys(flashrt_dtype dtype, std::optional<flashrt_dtype> cacheType);
  std::vector<std::vector<int64_t>> addPageTable();
  void addAtoms();
  void addScoreTerms();
  void addMasks();
  void addDropout();
  void addGradients(flashrt_dtype dtype);
  void addFunctions();
  void download(std::initializer_list<const char *> names);
  void collectGradients(Result &result);
  void upload();

  /// Calls `visit(at, index)` on each query row, with its place in query, output and lse.
  template <typename Visit>
  void forEachRow(Visit visit) const;

  const Case c;
  std::map<std::string, Tensor> tensors;
  std::vector<int64_t> queryStarts, keyStarts;
  const flashrt_atom *atoms = nullptr;
};

} // namespace conformance

#endif // FLASH_TEST_RUNTIME_CALL_H
