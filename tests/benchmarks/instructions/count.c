/* Has callgrind count each part of a message's cost in a dump of its own. Usage: PROGRAM MESSAGES */

#include "count.h"
#include <unistd.h>
#include <valgrind/callgrind.h>

enum part { WARM_UP, TOGGLES, SEND, TEND, IDLE, POST, DELIVER, PARTS };
static const char *const NAMES[PARTS] = {"", "toggles", "send", "tend", "idle", "post", "deliver"};

enum { SENDS_PER_TEND = 16, ARRIVAL_US = 200 };

#define COUNTED(part, call)           \
    do {                              \
        if (counted == (part)) {      \
            CALLGRIND_TOGGLE_COLLECT; \
            call;                     \
            CALLGRIND_TOGGLE_COLLECT; \
        } else {                      \
            call;                     \
        }                             \
    } while (0)

/* Returns how many calls of the receiver's progress came too early. */
static int stream(enum part counted, int messages, int pause_us)
{
    static uint64_t out, in;
    int early = 0;
    for (int sent = 1; sent <= messages; sent++) {
        bool arrived;
        out++;
        COUNTED(TOGGLES, (void)0);
        COUNTED(POST, post_receive(&in));
        COUNTED(SEND, send_word(&out));
        if (pause_us) usleep(pause_us);
        COUNTED(DELIVER, arrived = deliver());
        for (; !arrived; early++) {
            usleep(ARRIVAL_US);
            COUNTED(DELIVER, arrived = deliver());
        }
        CHECK(in == out);
        if (sent % SENDS_PER_TEND == 0) {
            COUNTED(TEND, tend_sender());
            COUNTED(IDLE, tend_sender());
        }
    }
    return early;
}

int main(int count, char **words)
{
    const int messages = count == 2 ? atoi(words[1]) : 0;
    CHECK(messages > 0 && messages % SENDS_PER_TEND == 0);
    open_ends();
    stream(WARM_UP, messages, 0);
    CALLGRIND_START_INSTRUMENTATION;
    for (enum part part = TOGGLES; part < PARTS; part++) {
        /* Soft-RoCE mostly delivers within the send. Pauses bring work that goes by the clock. */
        int early = stream(part, messages, 0);
        if (part == DELIVER && early > messages / 100) {
            CALLGRIND_ZERO_STATS;
            early = stream(part, messages, ARRIVAL_US);
        }
        CALLGRIND_DUMP_STATS_AT(NAMES[part]);
        if (part == DELIVER) printf("early polls: %d\n", early);
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    close_ends();
}
