// The numbers on which it rests that a fused graph gives what its source gives, each with its
// derivation. The compiler, the host and device code all read them here. It needs no library.
#ifndef FLASHRT_THRESHOLDS_H
#define FLASHRT_THRESHOLDS_H

#include "flashrt/flashrt.h"

namespace flashrt {

/// A key that scores this far below its row's best has a weight of exactly zero in f32. The least
/// positive float is 2^-149, anything below half of it rounds to zero, and 150 ln 2 is 103.97.
constexpr float underflowMargin = 104;

/// The greatest finite number that counts as a mask, and so the greatest `hidden_score`. Graphs
/// mask with -10000 or less, and bf16, whose numbers are 64 apart there, holds that as -9984.
/// Results do not depend on it, since kernels bound the hidden scores at run time; it makes the
/// rows that the bound does not clear rare.
constexpr float greatestHiddenScore = -9984;

/// A term at or below this swallows the score that it is added to: the sum is the term itself.
/// Floats are 2^76 apart at 1e30, so that is exact for scores within 2^75, or 3.7e22. For a larger
/// score, and for NaN, it is a liberty that Flash takes and documents.
constexpr float swallowingTerm = -1e30F;

/// Under `score_type`, scores at or below this are rounded. Above it, adding a mask of zero in 16
/// bits is rounding like any other. From 256 on bf16 is 2 apart, so that weights change severalfold
/// and keys tie, and every masked score lies far beyond. Both 16-bit types hold -256 exactly, so a
/// rounded score stays at or below it.
constexpr float roundedScore = FLASHRT_ROUNDED_SCORE;

/// So in a row whose best score is above this, rounding moves only weights that are zero.
constexpr float unroundedPeak = roundedScore + underflowMargin;

/// What widens |scale| |q| |k| into a bound on a product as a kernel computes it. A sum of n terms
/// in f32 is off by at most n 2^-24 of the sum of their sizes, and so is each squared norm:
/// together under 1/8 at the greatest width that any kernel takes, 2^20. Rounding the scaled query
/// to 16 bits adds 2^-8.
constexpr float productSlack = 1.25F;

/// The lowest finite number of each type, with which graphs often mask. Adding a score of -16 or
/// less to the first overflows in f16; the others swallow it.
constexpr float lowestF16 = -65504, lowestBF16 = -0x1.fep127F, lowestF32 = -0x1.fffffep127F;

} // namespace flashrt

#endif // FLASHRT_THRESHOLDS_H
