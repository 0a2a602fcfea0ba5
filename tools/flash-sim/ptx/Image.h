// Finding the PTX in what a program hands to the driver as a module.
#pragma once

#include <string_view>

namespace flashsim {

/// `image` is PTX text or a fat binary. Returns the newest PTX in it that a card of this capability
/// can run, which is the source of the machine code that the driver would pick; empty if there is
/// none. Throws PtxError for an image whose PTX cannot be read.
std::string_view selectPtx(const void *image, int capability);

} // namespace flashsim
