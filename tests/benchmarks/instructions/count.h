/* A stream of 8-byte messages from rxe0 to rxe1. Both ends are in the calling thread. */

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(holds)                                                     \
    do {                                                                 \
        if (!(holds)) {                                                  \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #holds);  \
            exit(1);                                                     \
        }                                                                \
    } while (0)

void open_ends(void);
void close_ends(void);

/* Sends the word, which is free again on return. */
void send_word(const uint64_t *word);
/* One call of the sender's progress, which handles completions and credits. */
void tend_sender(void);

void post_receive(uint64_t *word);
/* One call of the receiver's progress. Returns whether the posted receive has completed. */
bool deliver(void);
