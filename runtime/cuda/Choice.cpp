#include "cuda/Choice.h"

#include "common/Backend.h"
#include "common/Operands.h"
#include "cuda/TensorMaps.h"

#include <algorithm>
#include <cstdlib>

namespace flashrt::cuda {
namespace {

/// Whether every row of Q, K, V, the output and their gradients can be copied 8 elements at a time.
bool rowsAreAligned(const Problem &problem) {
  return std::ranges::all_of(operandsOf(problem), [&](const Operand &operand) {
    if (operand.isOptional() || operand.empty() || !operand.row->types.likeQuery)
      return true;
    const flashrt_view &view = problem.*operand.view;
    bool aligned = reinterpret_cast<uintptr_t>(view.data) % (8 * elementSize(view.dtype)) == 0 &&
                   view.strides[3] == 1;
    for (int axis = 0; axis < 3; ++axis)
      aligned &= operand.sizes[axis] == 1 || view.strides[axis] % 8 == 0;
    return aligned;
  });
}

/// The kernels count in 32 bits, except where they form addresses.
Status checkLimits(const Problem &problem) {
  constexpr int64_t most = (int64_t{1} << 30) - 1;
  const int64_t group = problem.kv_heads > 0 ? std::max<int64_t>(problem.groupSize(), 1) : 1;
  const struct {
    const char *name;
    int64_t value;
    int64_t limit;
  } sizes[] = {{"batch", problem.batch, most},
               {"query_heads", problem.query_heads, most},
               {"query_length", problem.query_length, most / group},
               {"query_tokens", problem.packedQueries() ? problem.query_tokens : 0, most / group},
               {"key_length", problem.key_length, most},
               {"key_tokens", problem.packedKeys() ? problem.key_tokens : 0, most},
               {"page_count", problem.paged() ? problem.page_count : 0, most},
               {"key_width", problem.key_width, 1 << 20},
               {"value_width", problem.value_width, 1 << 20}};
  for (const auto &[name, value, limit] : sizes)
    if (value > limit)
      return failure(FLASHRT_UNSUPPORTED, "on CUDA ", name, " can be at most ", limit, ", but is ",
                     value);
  return {};
}

class Chooser {
public:
  Chooser(const Problem &problem, const CardProperties &card)
      : problem(problem), card(card), kind(kindOf(problem)), aligned(rowsAreAligned(problem)) {}

  bool canRun(const Variant &variant) const {
    return variant.takes(kind, card.target, card.shared) && canAddress(variant.family);
  }

  bool canRun(const BackwardVariant &variant) const {
    return variant.takes(kind, card.target) && canAddress(variant.family);
  }

  /// A tall tiling pays if it has the rows to fill its tiles and the tiles to fill the card.
  bool suits(const Variant &variant) const {
    const Tiling &tiling = variant.tiling;
    if (variant.family == Family::Hopper)
      return wantsHopper(tiling);
    if (variant.family == Family::Latent && tiling.rows > 16) // Other rows would idle.
      return problem.query_length * problem.query_heads > 16 * problem.kv_heads;
    if (tiling.general)
      return true;
    const double queries = std::min(double(problem.query_length), tokens() / double(problem.batch));
    return queries * double(problem.query_heads) > 0.5 * tiling.rows * double(problem.kv_heads) &&
           tokens() * double(problem.query_heads) >= tiling.rows * card.multiprocessors &&
           !variant.lacksRoomToPay(card.shared);
  }

  Status refusal() const { return failure(FLASHRT_UNSUPPORTED, whyNoKernel(card.target, kind)); }

private:
  bool canAddress(Family family) const {
    return family == Family::Plain ||
           (aligned && (family != Family::Hopper || fitsTensorMaps(problem)));
  }

  double tokens() const {
    return problem.packedQueries() ? double(problem.query_tokens)
                                   : double(problem.batch) * double(problem.query_length);
  }

  /// It neither stacks a group's heads nor splits keys. So it yields where sequences have few
  /// queries, or its tiles would leave half the card idle; and where they would be half zeros.
  bool wantsHopper(const Tiling &tiling) const {
    const char *option = std::getenv("FLASHRT_CUDA_HOPPER");
    const bool byDefault = findKernel(card.target, kind) == &capabilitiesOf(Family::Hopper);
    const bool enabled = option && *option ? std::string_view(option) != "0" : byDefault;
    const double tiles = std::max(tokens() / tiling.rows, double(problem.batch));
    return enabled && problem.query_length > 64 &&
           (!problem.paged() || tokens() > 64 * double(problem.batch)) &&
           2 * tiles * double(problem.query_heads) >= card.multiprocessors &&
           std::max(problem.key_width, problem.value_width) > 32;
  }

  const Problem &problem;
  const CardProperties &card;
  const ProblemKind kind;
  const bool aligned;
};

/// Null if there is none.
template <class Row, class Predicate>
const Row *firstOf(std::span<const Row> rows, Predicate predicate) {
  const auto found = std::ranges::find_if(rows, predicate);
  return found == rows.end() ? nullptr : &*found;
}

} // namespace

Status chooseVariant(const Problem &problem, const CardProperties &card, const Variant *&chosen,
                     Tilings among) {
  FLASHRT_TRY(checkLimits(problem));
  const Chooser chooser(problem, card);
  const auto take = [&](auto wanted) {
    chosen = firstOf(variants(), [&](const Variant &variant) {
      return (among == Tilings::Any || variant.tiling.general) && wanted(variant) &&
             chooser.canRun(variant);
    });
    return chosen != nullptr;
  };

  if (const char *request = std::getenv("FLASHRT_CUDA_KERNEL"); request && *request) {
    const auto isNamed = [&](const Variant &variant) {
      return std::strstr(variant.name, request) &&
             (variant.family != Family::Hopper || std::strstr(request, "hopper"));
    };
    if (std::ranges::none_of(variants(), isNamed))
      return invalid("FLASHRT_CUDA_KERNEL is '", request, "', which is in no kernel's name");
    if (take(isNamed))
      return {};
  }
  return take([&](const Variant &variant) { return chooser.suits(variant); }) ? Status{}
                                                                              : chooser.refusal();
}

Status chooseVariant(const Problem &problem, const CardProperties &card,
                     const BackwardVariant *&chosen) {
  FLASHRT_TRY(checkLimits(problem));
  const Chooser chooser(problem, card);
  const char *request = std::getenv("FLASHRT_CUDA_KERNEL");
  const bool wantsPlain = request && std::string_view(request) == "plain";
  chosen = firstOf(backwardVariants(), [&](const BackwardVariant &variant) {
    return (variant.family == Family::Plain || !wantsPlain) && chooser.canRun(variant);
  });
  return chosen ? Status{} : chooser.refusal();
}

} // namespace flashrt::cuda
