// Where the rows of K and V lie. This is all that differs between dense, packed and paged keys: a
// sequence that is not paged counts as a single page.
#ifndef FLASHRT_CUDA_KERNELS_KEYROWS_CUH
#define FLASHRT_CUDA_KERNELS_KEYROWS_CUH

#include "WorkItem.cuh"

namespace flashrt::cuda {

/// The rows of K, or of V, for a work item's sequence and KV head.
struct KeyRows {
  const KeyLayout &layout;
  const KeyLayout::Strides &strides;
  const char *origin;

  FLASHRT_DEVICE const char *unpaged(unsigned key) const { return origin + key * strides.row; }

  FLASHRT_DEVICE const char *at(int key, unsigned page) const {
    return unpaged(layout.slotOf(key)) + min(page, layout.lastPage) * strides.page;
  }
};

/// The scale of a key, or of its value, given its page as KeySource::pageOf() does; 1 without any.
FLASHRT_DEVICE float scaleOfRow(const WorkItem &work, const flashrt_view &scales, int key,
                                unsigned page) {
  if (!scales.data)
    return 1;
  const KeyLayout &layout = work.args.keyLayout;
  const Tokens &tokens = work.sequence.keys;
  const int64_t outer = layout.paged ? min(page, layout.lastPage) : tokens.batch;
  return __ldg(static_cast<const float *>(scales.data) +
               offsetOf(scales, outer, work.kvHead(), tokens.first + layout.slotOf(key)));
}

struct KeySource {
  const char *keyOrigin;
  const char *valueOrigin;
  const char *pageIds;

  static FLASHRT_DEVICE KeySource of(const WorkItem &work, int elementBytes) {
    const Problem &problem = work.args.problem;
    const Tokens &tokens = work.sequence.keys;
    const auto origin = [&](const flashrt_view &view) {
      const int64_t batch = problem.paged() ? 0 : tokens.batch;
      return uniform(static_cast<const char *>(view.data) +
                     elementBytes * offsetOf(view, batch, work.kvHead(), tokens.first));
    };
    return {origin(problem.key), origin(problem.value), uniform(pageIdsOf(work))};
  }

  static FLASHRT_DEVICE const char *pageIdsOf(const WorkItem &work) {
    const Problem &problem = work.args.problem;
    const flashrt_view &table = problem.page_table;
    if (problem.atoms)
      return reinterpret_cast<const char *>(problem.atoms[work.b].pages);
    return static_cast<const char *>(table.data) +
           offsetOf(table, work.b) * (table.dtype == FLASHRT_I64 ? 8 : 4);
  }

  FLASHRT_DEVICE KeyRows keys(const KeyLayout &layout) const {
    return {layout, layout.key, keyOrigin};
  }
  FLASHRT_DEVICE KeyRows values(const KeyLayout &layout) const {
    return {layout, layout.value, valueOrigin};
  }

  /// The id as the table gives it, or the low half of an i64. KeyRows checks it on use, so nothing
  /// waits for this load. Outside 0 to `end` it is 0.
  FLASHRT_DEVICE int pageOf(const KeyLayout &layout, int key, int end) const {
    return pageOf(pageIds, layout, key, end);
  }

  static FLASHRT_DEVICE int pageOf(const char *pageIds, const KeyLayout &layout, int key, int end) {
    if (!layout.paged)
      return 0;
    const char *id = pageIds + unsigned(layout.pageSize.quotient(key)) * layout.pageIdStride;
    return unsigned(key) < unsigned(end) ? __ldg(reinterpret_cast<const int *>(id)) : 0;
  }
};

} // namespace flashrt::cuda

#endif // FLASHRT_CUDA_KERNELS_KEYROWS_CUH
