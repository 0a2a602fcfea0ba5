#include "cuda/SplitPlan.h"

#include "cuda/Images.h"

#include <algorithm>

namespace flashrt::cuda {
namespace {

/// Among prefills, only sequences with one query or up to so many rows are split. It keeps the
/// slots small.
constexpr int kDecodingRows = 16;

/// A part keeps at least 16 keys for each row, so that its result is small beside its keys and
/// values. Each item is offered six parts, so that rounding down wastes a sixth at most.
SplitRule ruleFor(int64_t items, int rows, int blocksPerWave) {
  return {blocksPerWave, int(std::min<int64_t>(ceilDiv(6 * items, blocksPerWave), kMostWaves)),
          std::max(kMinSplitKeys, 16 * rows)};
}

/// For items that all have `keys` keys.
int splitsFor(const SplitRule &rule, int64_t items, int keys) {
  const int64_t total = items * keys;
  const auto cost = [&](int waves) {
    const int parts = rule.partsOf(keys, total, waves);
    return rule.cost({items * parts, keys / parts}, total, waves);
  };
  int best = 1;
  for (int waves = 2; waves <= rule.waves; ++waves)
    best = cost(waves) < cost(best) ? waves : best;
  return rule.partsOf(keys, total, best);
}

bool hasOwnPadding(const Problem &problem) {
  return problem.key_valid.data && problem.key_valid.strides[0] != 0;
}

uint64_t slotBytes(const Partials &partials) {
  return uint64_t(partials.slots) * partials.rows *
         (partials.pitch * sizeof(float) + sizeof(RowStats));
}

} // namespace

void SplitPlan::prepare(Arguments &args, int blocksPerWave, uint64_t available) {
  const Problem &problem = args.problem;
  const Schedule &schedule = args.schedule;
  const int items = schedule.items(), keys = int(mostKeysSeen(problem, problem.query_length));
  const int64_t longestStack = problem.query_length * schedule.stackedHeads.value;
  const int rows = int(std::min<int64_t>(schedule.tileRows, longestStack));
  Partials partials = args.partials;
  partials.pitch = int(2 * ceilDiv(problem.value_width, 2));

  // Where lengths lie in tables, only the card can tell the long sequences from the short.
  const bool lengthsDiffer = problem.batch > 1 && (problem.paged() || problem.packedKeys() ||
                                                   problem.offsets.data || hasOwnPadding(problem));
  // The bound on packed lengths may be loose, so the count of tokens is asked too.
  const int stack = schedule.stackedHeads.value;
  const int fewRows = std::min(std::max(kDecodingRows, stack), rows);
  const bool decodes = longestStack <= schedule.tileRows;
  const bool mostlyDecodes =
      problem.packedQueries() && problem.query_tokens * stack <= problem.batch * fewRows;
  if (lengthsDiffer && (decodes || mostlyDecodes || (problem.paged() && items >= blocksPerWave))) {
    partials.rows = decodes ? rows : fewRows;
    partials.rule = ruleFor(items, partials.rows, blocksPerWave);
    const int64_t mostParts = keys / partials.rule.leastKeys;
    partials.slots = int(std::min(items * mostParts, int64_t{partials.rule.waves} * blocksPerWave));
    bytes = slotBytes(partials) + (problem.batch + 1) * sizeof(int) +
            (hasOwnPadding(problem) ? problem.batch * sizeof(Partials::Stretch) : 0);
    onCard = mostParts > 1 && bytes <= available;
    if (onCard) {
      args.partials = partials;
      return;
    }
  }

  partials.rows = rows;
  partials.slots = items;
  partials.splits =
      int(std::min<uint64_t>(splitsFor(ruleFor(items, rows, blocksPerWave), items, keys),
                             available / slotBytes(partials)));
  bytes = 0;
  if (partials.splits > 1) {
    partials.wholeBlocks = 0;
    partials.slots = items * partials.splits;
    args.partials = partials;
    bytes = slotBytes(partials);
  }
}

Status SplitPlan::begin(const Card &card, char *memory, Arguments &args) const {
  Partials &partials = args.partials;
  const int64_t rows = partials.placeOf(partials.slots, 0);
  partials.sums = reinterpret_cast<float *>(memory);
  partials.stats = reinterpret_cast<RowStats *>(partials.sums + rows * partials.pitch);
  if (!onCard)
    return {};
  partials.firstSlots = reinterpret_cast<int *>(partials.stats + rows);
  if (const int64_t batch = args.problem.batch; hasOwnPadding(args.problem)) {
    partials.realKeys = reinterpret_cast<Partials::Stretch *>(partials.firstSlots + batch + 1);
    FLASHRT_TRY(card.launch({flashrt_image_auxiliary,
                             "find_real_keys",
                             {batch, 1, 1},
                             kMostWaves,
                             kMostWaves * sizeof(Partials::Stretch)},
                            &args, args.problem.stream));
  }
  return card.launch(
      {flashrt_image_auxiliary, "plan_splits", {1, 1, 1}, kMostWaves, kMostWaves * sizeof(float)},
      &args, args.problem.stream);
}

Status SplitPlan::merge(const Card &card, Arguments &args) {
  const Partials &partials = args.partials;
  const std::array<int64_t, 3> grid{partials.slots / partials.splits,
                                    ceilDiv(partials.rows, kMergeWarps),
                                    ceilDiv(args.problem.value_width, 32)};
  return card.launch({flashrt_image_auxiliary, "merge", grid, kMergeWarps, 0}, &args,
                     args.problem.stream);
}

} // namespace flashrt::cuda
