#ifndef FLASHRT_COMMON_STATUS_H
#define FLASHRT_COMMON_STATUS_H

#include "flashrt/flashrt.h"

#include <string>
#include <type_traits>

namespace flashrt {

/// Success, when default-constructed, or a failure with its reason.
struct [[nodiscard]] Status {
  flashrt_status code = FLASHRT_OK;
  std::string reason;

  bool failed() const { return code != FLASHRT_OK; }
};

/// A failure whose reason is the given strings and numbers, joined.
template <typename... Parts>
[[gnu::cold]] Status failure(flashrt_status code, const Parts &...parts) {
  Status status{code, {}};
  auto append = [&](const auto &part) {
    if constexpr (std::is_arithmetic_v<std::remove_reference_t<decltype(part)>>)
      status.reason += std::to_string(part);
    else
      status.reason += part;
  };
  (append(parts), ...);
  return status;
}

template <typename... Parts>
Status invalid(const Parts &...parts) {
  return failure(FLASHRT_INVALID_ARGUMENT, parts...);
}

} // namespace flashrt

/// Returns from the enclosing function if the expression's Status is a failure.
#define FLASHRT_TRY(...)                                                                           \
  do {                                                                                             \
    if (::flashrt::Status tried = (__VA_ARGS__); tried.failed())                                   \
      return tried;                                                                                \
  } while (false)

#endif // FLASHRT_COMMON_STATUS_H
