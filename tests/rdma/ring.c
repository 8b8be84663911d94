/* MPI: passes messages of rising sizes around a ring, and checks every word. */

#include <assert.h>
#include <mpi.h>
#include <stdio.h>

enum { MOST = 1 << 18, ROUNDS = 3 };

static int out[MOST], in[MOST];

int main(int count, char **words)
{
    int us, ranks;
    long bytes = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &us), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int next = (us + 1) % ranks, previous = (us + ranks - 1) % ranks;
    for (int length = 1; length <= MOST; length *= 8) {
        for (int round = 0; round < ROUNDS; round++) {
            for (int at = 0; at < length; at++) out[at] = at * ranks + us + round;
            MPI_Sendrecv(out, length, MPI_INT, next, round, in, length, MPI_INT, previous, round,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int at = 0; at < length; at++) assert(in[at] == at * ranks + previous + round);
            bytes += length * sizeof *out;
        }
    }
    MPI_Finalize();
    printf("ring: sent %ld bytes\n", bytes);
}
