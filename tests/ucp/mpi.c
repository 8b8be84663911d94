/* MPI: point-to-point, derived datatypes, collectives, windows and threads, around a ring. */

#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { MOST = 1 << 18, THREADS = 3, ROUNDS = 50 };

static int us, ranks, next, previous, out[MOST], in[MOST];

static void point_to_point(void)
{
    for (int count = 1; count <= MOST; count *= 8) {
        MPI_Request send;
        MPI_Status status;
        int got;
        (count & 0x1041 ? MPI_Issend : MPI_Isend)(out, count, MPI_INT, next, 1, WORLD, &send);
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &got);
        assert(got == count && status.MPI_SOURCE == previous);
        MPI_Recv(in, MOST, MPI_INT, previous, 1, WORLD, IGNORE);
        MPI_Wait(&send, IGNORE);
        for (int at = 0; at < count; at++) assert(in[at] == at + previous);
    }
}

static void datatypes(void)
{
    for (int count = 2; count <= MOST / 4; count *= 8) {
        MPI_Datatype fourth, third;
        MPI_Type_vector(count, 1, 4, MPI_INT, &fourth), MPI_Type_commit(&fourth);
        MPI_Type_vector(count, 1, 3, MPI_INT, &third), MPI_Type_commit(&third);
        MPI_Sendrecv(out, 1, fourth, next, 2, in, 1, third, previous, 2, WORLD, IGNORE);
        for (int at = 0; at < count; at++) assert(in[3 * at] == 4 * at + previous);
        MPI_Type_free(&fourth), MPI_Type_free(&third);
    }
}

static void collectives(void)
{
    MPI_Allreduce(out, in, MOST, MPI_INT, MPI_SUM, WORLD);
    for (int at = 0; at < MOST; at++) assert(in[at] == at * ranks + ranks * (ranks - 1) / 2);
    MPI_Alltoall(out, 1000, MPI_INT, in, 1000, MPI_INT, WORLD);
    for (int from = 0; from < ranks; from++) assert(in[from * 1000] == us * 1000 + from);
}

static void window(int allocated)
{
    MPI_Win win;
    int *base = in, one = 1, before;
    if (allocated) MPI_Win_allocate(sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &base, &win);
    else MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(out, MOST, MPI_INT, next, 0, MOST, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int at = 0; at < MOST; at++) assert(base[at] == at + previous);
    MPI_Barrier(WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 0, MPI_SUM, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Get(&before, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_unlock(0, win);
    assert(before == ranks - 1 + ranks * ROUNDS);
    MPI_Win_free(&win);
}

static void shared_window(void)
{
    MPI_Win win;
    MPI_Aint size;
    int *ours, *theirs, unit;
    MPI_Win_allocate_shared(sizeof us, sizeof us, MPI_INFO_NULL, WORLD, &ours, &win);
    MPI_Win_shared_query(win, next, &size, &unit, &theirs);
    *ours = us;
    MPI_Win_fence(0, win);
    assert(*theirs == next);
    MPI_Win_free(&win);
}

static void *talk(void *number)
{
    int tag = 10 + (intptr_t)number, got;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Sendrecv(out + round, 1, MPI_INT, next, tag, &got, 1, MPI_INT, previous, tag, WORLD,
                     IGNORE);
        assert(got == round + previous);
    }
    return NULL;
}

int main(int count, char **words)
{
    int level;
    MPI_Init_thread(&count, &words, MPI_THREAD_MULTIPLE, &level);
    assert(level == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(WORLD, &us), MPI_Comm_size(WORLD, &ranks);
    next = (us + 1) % ranks, previous = (us + ranks - 1) % ranks;
    for (int at = 0; at < MOST; at++) out[at] = at + us;

    point_to_point();
    datatypes();
    collectives();
    window(0), window(1);
    /* The argument says that the ranks are on several hosts. */
    if (count == 1) shared_window();
    pthread_t threads[THREADS];
    for (intptr_t at = 0; at < THREADS; at++) pthread_create(threads + at, NULL, talk, (void *)at);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);

    MPI_Finalize();
    puts("mpi: ok");
}
