/* The C interface of libflashmpi: the exchanges of sequence-parallel attention, over MPI.
 *
 * Its user needs no MPI header. The first call starts MPI unless the program has, and then it is
 * also stopped at exit. Call it from one thread. Buffers are the caller's, contiguous, in host
 * memory, and do not overlap. A function that fails returns -1, and none prints or exits.
 *
 * Before each collective the ranks compare what they are about to do. If one has concluded, or
 * their sizes differ, it fails on all of them, as does every later one. So no rank waits forever.
 */
#ifndef FLASHRT_FLASHMPI_H
#define FLASHRT_FLASHMPI_H

#include <stdint.h>

#define FLASHMPI_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Works within a copy of this communicator, given as MPI_Comm_c2f(), rather than MPI_COMM_WORLD.
 * All its ranks call this before anything else. */
FLASHMPI_API int32_t flashmpi_use_communicator(int32_t communicator);

/* How many ranks the job has. */
FLASHMPI_API int32_t flashmpi_ranks(void);

/* This process's rank. Here and below, it is an error if the job does not have `ranks` ranks. */
FLASHMPI_API int32_t flashmpi_rank(int32_t ranks);

/* Every rank sends `piece` bytes to every rank. A buffer that holds all ranks' pieces interleaves
 * them: a run of bytes of the first, a run of the second, and so on, round after round. That is how
 * a tensor lies when it is cut along an inner axis. */
FLASHMPI_API int32_t flashmpi_all_to_all(int32_t ranks, const void *source, void *target,
                                         int64_t piece, int64_t source_run, int64_t target_run);

/* The same, but the source is one piece, which goes to every rank. */
FLASHMPI_API int32_t flashmpi_all_gather(int32_t ranks, const void *source, void *target,
                                         int64_t piece, int64_t target_run);

/* Sums a piece of floats over the ranks. */
FLASHMPI_API int32_t flashmpi_all_sum(int32_t ranks, const float *source, float *target,
                                      int64_t piece);

/* Says that this rank will exchange nothing more, and waits until the others have heard. Returns
 * the lowest rank that said it `failed`, or -1 for none. It is implied at exit if this library
 * started MPI; otherwise call it before MPI_Finalize. */
FLASHMPI_API int32_t flashmpi_conclude(int32_t failed);

/* Why the last call that failed did so. */
FLASHMPI_API const char *flashmpi_last_error(void);

/* The bytes that this rank has sent to others so far, in all-to-alls and in gathers. */
FLASHMPI_API int64_t flashmpi_exchanged_bytes(void);
FLASHMPI_API int64_t flashmpi_gathered_bytes(void);

#ifdef __cplusplus
}
#endif

#endif /* FLASHRT_FLASHMPI_H */
