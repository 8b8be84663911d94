/* MPI ping-pong with ordinary heap buffers. Usage: ping_pong SIZE ITERATIONS. Prints us one way. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int size = argc == 3 ? atoi(argv[1]) : 0, count = argc == 3 ? atoi(argv[2]) : 0;
    char *out = malloc(size), *in = malloc(size);
    if (size < 1 || count < 1 || !out || !in) {
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    memset(out, 1 + rank, size);
    memset(in, 0, size);

    double start = 0;
    for (int round = -count / 10; round < count; round++) {
        if (round == 0) {
            start = MPI_Wtime();
        }
        if (rank == 0) {
            MPI_Send(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        }
        MPI_Recv(in, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) {
            MPI_Send(out, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
    }
    const double seconds = MPI_Wtime() - start;
    if (in[0] != 2 - rank || in[size - 1] != 2 - rank) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) {
        printf("%f\n", seconds / count / 2 * 1e6);
    }
    free(out);
    free(in);
    return MPI_Finalize();
}
