// Memory on a CUDA card, through whichever libcuda.so.1 the loader finds.
#ifndef FLASH_TEST_RUNTIME_CARD_H
#define FLASH_TEST_RUNTIME_CARD_H

#include <cstddef>

namespace conformance::card {

char *allocate(size_t bytes);
void release(char *address) noexcept;
void upload(char *address, const char *host, size_t bytes);
void download(char *host, const char *address, size_t bytes);
void synchronize();

} // namespace conformance::card

#endif // FLASH_TEST_RUNTIME_CARD_H
