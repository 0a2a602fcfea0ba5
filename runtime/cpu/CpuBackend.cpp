#include "common/Backend.h"

const flashrt::Backend &flashrt::cpuBackend() { return referenceBackend(); }
