#include "cpu/SharedMaps.h"

#include "common/Functions.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <string>
#include <utility>

namespace flashrt::cpu {
namespace {

/// A model has few kinds of layer, such as local and global ones.
constexpr size_t mostMaps = 4;

/// What a thread keeps between calls, for maps and their sources together.
constexpr size_t mostBytes = 16 << 20;

/// The bytes that decide a map.
class Source {
public:
  /// It is empty if the map is not to be shared.
  explicit Source(const Problem &problem);

  std::string bytes;

private:
  template <typename... Items>
  void add(const Items &...items) {
    static_assert((std::has_unique_object_representations_v<Items> && ...));
    (bytes.append(reinterpret_cast<const char *>(&items), sizeof items), ...);
  }

  void addElements(const flashrt_capture &capture, const char *first, int axis);
  bool addFunction(const Problem &problem);
};

void Source::addElements(const flashrt_capture &capture, const char *first, int axis) {
  const int64_t size = capture.element_size;
  if (axis == capture.rank)
    bytes.append(first, size);
  else if (axis == capture.rank - 1 && capture.strides[axis] == 1)
    bytes.append(first, capture.sizes[axis] * size);
  else
    for (int64_t index = 0; index < capture.sizes[axis]; ++index)
      addElements(capture, first + index * capture.strides[axis] * size, axis + 1);
}

bool Source::addFunction(const Problem &problem) {
  const flashrt_functions &functions = *problem.functions;
  add(functions.visible_identity, functions.captures_of_visible);
  for (uint64_t bits = functions.captures_of_visible;
       const flashrt_capture &capture : capturesOf(problem)) {
    if ((std::exchange(bits, bits >> 1) & 1) == 0)
      continue;
    const size_t elements = countElements(capture);
    if (bytes.size() + elements * capture.element_size > mostBytes)
      return false;
    add(capture.element_size, capture.rank);
    for (int64_t size : std::span(capture.sizes, capture.rank))
      add(size);
    if (elements > 0)
      addElements(capture, static_cast<const char *>(capture.data), 0);
  }
  return true;
}

/// Comparing a boolean mask would cost as much as sorting its tiles.
Source::Source(const Problem &problem) {
  const bool hasFunction = problem.hasMaskFunction(), hasSegments = problem.key_segments.data;
  if (problem.mask.data || (hasFunction && problem.functions->visible_identity == 0))
    return;
  const TileMap::Masks masks(problem);
  add(hasFunction, hasSegments, masks.sequences, masks.heads, problem.query_length);
  bool fits = !hasFunction || addFunction(problem);
  for (int64_t b = 0; b < masks.sequences && fits; ++b) {
    const Sequence sequence = sequenceOf(problem, b);
    add(sequence.queries.count, sequence.keys.count, sequence.band);
    for (int64_t i = 0; hasSegments && i < sequence.queries.count; ++i)
      add(loadIndex(problem.query_segments, b, i));
    for (int64_t j = 0; hasSegments && j < sequence.keys.count; ++j)
      add(loadIndex(problem.key_segments, b, j));
    fits = bytes.size() <= mostBytes;
  }
  if (!fits)
    bytes.clear();
}

std::shared_ptr<const TileMap> build(const Problem &problem, int threads) {
  constexpr int64_t tilesPerThread = 512;
  const auto map = std::make_shared<TileMap>(problem);
  std::atomic<int64_t> next = 0;
  std::atomic<bool> lackedMemory = false;
  runOnThreads(int(clampIndex(map->tileCount() / tilesPerThread, 1, threads)), [&] {
    try {
      for (int64_t part = 0; (part = next++) < map->partCount();)
        map->buildPart(problem, part);
    } catch (const std::bad_alloc &) {
      lackedMemory = true;
    }
  });
  if (lackedMemory)
    throw std::bad_alloc();
  return map;
}

/// A later call would not run the function where the map has its answers, and so not fail.
bool hasGoneWrong(const Problem &problem) {
  return problem.hasMaskFunction() &&
         static_cast<const int64_t *>(problem.functions->context)[FLASHRT_FRAME_FAULT] != 0;
}

struct Entry {
  std::string source;
  std::shared_ptr<const TileMap> map;
  size_t bytes;
};

} // namespace

std::shared_ptr<const TileMap> findTileMap(const Problem &problem, int threads) {
  thread_local std::list<Entry> entries; // The one that was used last comes first.
  std::string source = Source(problem).bytes;
  if (const auto found = std::ranges::find(entries, source, &Entry::source);
      found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
    return found->map;
  }

  std::shared_ptr<const TileMap> map = build(problem, threads);
  const size_t bytes = source.size() + map->bytes();
  if (source.empty() || bytes > mostBytes || hasGoneWrong(problem))
    return map;
  entries.push_front({std::move(source), map, bytes});
  size_t count = 0, total = 0;
  entries.remove_if(
      [&](const Entry &entry) { return ++count > mostMaps || (total += entry.bytes) > mostBytes; });
  return map;
}

} // namespace flashrt::cpu
