/* OpenSHMEM: puts, gets and atomics, on the symmetric heap and on static data. */

#include <assert.h>
#include <shmem.h>
#include <stdio.h>

enum { WORDS = 100000, ADDS = 200 };

static long counter, flag;

int main(void)
{
    static long ours[WORDS];
    shmem_init();
    int us = shmem_my_pe(), count = shmem_n_pes();
    int next = (us + 1) % count, previous = (us + count - 1) % count;
    long *heap = shmem_calloc(WORDS + 1, sizeof *heap);

    for (long at = 0; at < WORDS; at++) ours[at] = at * count + us;
    shmem_long_put(heap, ours, WORDS, next);
    shmem_fence();
    shmem_long_p(&flag, 1, next);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    for (long at = 0; at < WORDS; at++) assert(heap[at] == at * count + previous);
    assert(shmem_long_g(heap + 5, next) == 5 * count + us);

    for (int round = 0; round < ADDS; round++) {
        shmem_long_atomic_fetch_add(&counter, 1, 0);
        shmem_long_atomic_add(heap + WORDS, 2, 0);
    }
    shmem_barrier_all();
    assert(shmem_long_atomic_fetch(&counter, 0) == ADDS * count);
    assert(shmem_long_atomic_compare_swap(heap + WORDS, -1, 0, 0) == 2 * ADDS * count);

    shmem_free(heap);
    shmem_finalize();
    puts("shmem: ok");
}
