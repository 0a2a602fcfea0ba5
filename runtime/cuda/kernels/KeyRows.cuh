// Where the rows of K and V lie. This is all that differs between dense, packed and paged keys: a
// sequence that is not paged counts as a single page.
#ifndef FLASHRT_CUDA_KERNELS_KEYROWS_CUH
#define FLASHRT_CUDA_KERNELS_KEYROWS_CUH

#include "WorkItem.cuh"

namespace flashrt::cuda {

class PageList {
public:
  FLASHRT_DEVICE explicit PageList(const WorkItem &work) : args(work.args) {
    const Problem &problem = args.problem;
    ids = uniform(problem.atoms ? problem.atoms[work.b].pages
                                : static_cast<const int *>(problem.page_table.data) +
                                      offsetOf(problem.page_table, work.b) * wordsPerId());
  }

  /// The id as the table gives it. KeyRows checks it on use, so nothing waits for this load.
  FLASHRT_DEVICE int pageOf(int key, int end) const {
    const Problem &problem = args.problem;
    if (!problem.paged())
      return 0;
    const int64_t step = problem.atoms ? 1 : problem.page_table.strides[1] * wordsPerId();
    return key < end ? __ldg(ids + args.pageSize.quotient(key) * step) : 0;
  }

private:
  /// Of an i64 only the low half is read.
  FLASHRT_DEVICE int wordsPerId() const {
    return args.problem.page_table.dtype == FLASHRT_I64 ? 2 : 1;
  }

  const Arguments &args;
  const int *ids;
};

/// The rows of K, or of V, for a work item's sequence and KV head.
class KeyRows {
public:
  FLASHRT_DEVICE KeyRows(const WorkItem &work, const flashrt_view &view, int elementBytes)
      : args(work.args), view(view), elementBytes(elementBytes) {
    const Tokens &tokens = work.sequence.keys;
    const int64_t batch = args.problem.paged() ? 0 : tokens.batch;
    origin = uniform(static_cast<const char *>(view.data) +
                     elementBytes * offsetOf(view, batch, work.kvHead(), tokens.first));
  }

  /// In bytes, between neighbours in a page.
  FLASHRT_DEVICE int64_t stride() const { return elementBytes * view.strides[2]; }

  FLASHRT_DEVICE const char *unpaged(unsigned key) const { return origin + key * stride(); }

  /// Null from `end` on.
  FLASHRT_DEVICE const char *at(int key, int end, unsigned page) const {
    const Divisor &size = args.pageSize;
    const int slot = args.problem.paged() ? key - size.quotient(key) * size.value : key;
    page = min(page, unsigned(args.problem.page_count - 1));
    return key < end ? unpaged(slot) + page * (elementBytes * view.strides[0]) : nullptr;
  }

private:
  const Arguments &args;
  const flashrt_view &view;
  const int elementBytes;
  const char *origin;
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_KEYROWS_CUH
