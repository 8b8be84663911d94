/*
 * plait: fast messages between processes. SPDX-License-Identifier: BSD-3-Clause
 * cbindgen makes this file from core/capi/src; do not edit it. docs/c.md is the manual.
 *
 * Status    A function that can fail returns a plait_status, which is negative for a failure. Its
 *           last argument, which may be NULL, gets the failure's plait_error or else NULL.
 * Handles   Each is freed once, by its own `_free`, which takes NULL too. Until then any number of
 *           threads may use it at once. Handles may be freed in any order. Text and bytes that a
 *           function points to live as long as the handle that it was given.
 * Structs   Set the leading `size` to the struct's sizeof, and zero the rest of plait_options,
 *           plait_worker_options, plait_listen_options, plait_region_options and plait_collective.
 * Memory    An operation's data, parts and frames, and a region, may be GPU memory. All else must be
 *           host memory.
 * Text      It is UTF-8, and ends with a zero byte.
 * Operations
 *           These end in the arguments `options` and `completion`, and either may be NULL. With no
 *           options an operation blocks until it is over. PLAIT_PENDING means that its completion
 *           comes later, exactly once, from plait_poll or plait_wait; until then its buffers are
 *           plait's. After any other status it is over, and `completion` has the outcome and the
 *           error. Everything but the bytes of buffers is copied before the call returns.
 */

#ifndef PLAIT_H
#define PLAIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The version of this header. plait_version gives that of the library. */
#define PLAIT_VERSION_MAJOR 0
#define PLAIT_VERSION_MINOR 1
#define PLAIT_VERSION_PATCH 0

/**
 * Flag: the memory is touched only after the work that is queued on the option `stream` now.
 * Without it, that work must have ended. The memory must be CUDA, managed or pinned, but a list may
 * also have parts in ordinary memory, which must be ready.
 */
#define PLAIT_AFTER_STREAM 8

/**
 * A time that never passes.
 */
#define PLAIT_FOREVER UINT64_MAX

/**
 * Layout: `data` is `length` bytes.
 */
#define PLAIT_BYTES 0

/**
 * Layout: `data` is an array of `length` plait_part, to gather from or scatter into.
 */
#define PLAIT_PARTS 1

/**
 * Layout: `data` is the state of the option `pack` or `unpack`, which gives or takes up to
 * `length` bytes, in host memory. The callback runs on any thread that drives the worker, and must
 * return without calling plait.
 */
#define PLAIT_PACKED 2

/**
 * Flag: an active message's payload comes with it, whatever its size up to 64 MiB.
 */
#define PLAIT_EAGER 1

/**
 * Flag: an active message's payload waits at the sender until it is received, fetched or declined.
 */
#define PLAIT_RENDEZVOUS 2

/**
 * Flag: the call polls but never sleeps, for threads that run many tasks. It returns PLAIT_PENDING
 * before `wait_ns` has passed if polling seems to be in vain, or plait_poll has completions.
 */
#define PLAIT_NO_SLEEP 4

/**
 * The mask that takes one tag alone. A mask of zero takes every tag.
 */
#define PLAIT_EXACT UINT64_MAX

/**
 * The longest header of an active message, in bytes.
 */
#define PLAIT_MAX_HEADER 32768

/**
 * The first of the ids of active messages that plait keeps for itself.
 */
#define PLAIT_RESERVED_IDS 4294967040

/**
 * Right: peers may get.
 */
#define PLAIT_READ 1

/**
 * Right: peers may put.
 */
#define PLAIT_WRITE 2

/**
 * Right: peers may do atomics. A region in GPU memory never gets it.
 */
#define PLAIT_ATOMIC 4

/**
 * Flag: allocate on the option `gpu`. Without it, that is the GPU which is current on this thread,
 * or else the first.
 */
#define PLAIT_ON_GPU 16

/**
 * Action: adds the operand, wrapping around.
 */
#define PLAIT_ADD 0

/**
 * Action: bitwise and.
 */
#define PLAIT_AND 1

/**
 * Action: bitwise or.
 */
#define PLAIT_OR 2

/**
 * Action: bitwise exclusive or.
 */
#define PLAIT_XOR 3

/**
 * Action: stores the operand.
 */
#define PLAIT_SWAP 4

/**
 * Action: stores the operand if the word is `expected`, which other actions ignore.
 */
#define PLAIT_COMPARE_SWAP 5

/**
 * The color of a rank that joins no group in a split.
 */
#define PLAIT_NO_COLOR UINT64_MAX

/**
 * A client that waits to be accepted or rejected.
 */
typedef struct plait_client plait_client;

/**
 * A worker's connection to a peer. Each kind of message on it has its own order.
 */
typedef struct plait_connection plait_connection;

/**
 * The settings, regions and service thread that workers share.
 */
typedef struct plait_context plait_context;

/**
 * A failure's kind and message. It belongs to no thread.
 */
typedef struct plait_error plait_error;

/**
 * One rank's part in a group. Every rank starts the same collectives in the same order, and they
 * run in that order. A call whose own arguments are wrong starts nothing. After any other failure
 * the group has failed, and every later collective gives the same error.
 */
typedef struct plait_group plait_group;

/**
 * A peer's region. It keeps a local allocation mapped, so unpack it once and keep it.
 */
typedef struct plait_key plait_key;

/**
 * A socket on which a worker takes clients.
 */
typedef struct plait_listener plait_listener;

/**
 * The memory of a received message, whose frames the program may read and write. That of a request
 * also stands for its call, and that of a claim for its payload.
 */
typedef struct plait_message plait_message;

/**
 * Memory that peers with its key may reach, through any worker of its context.
 */
typedef struct plait_region plait_region;

/**
 * A collective that can be started any number of times. From a start on, its buffers are plait's
 * until plait_request_wait gives other than PLAIT_PENDING, or plait_request_free returns.
 */
typedef struct plait_request plait_request;

/**
 * The tunable values of a context.
 */
typedef struct plait_settings plait_settings;

/**
 * One progress engine, with its connections and pending operations. Workers share no lock.
 */
typedef struct plait_worker plait_worker;

/**
 * How a call went: PLAIT_OK, PLAIT_PENDING, or the kind of its failure, which is negative. Later
 * versions may add kinds.
 */
typedef int32_t plait_status;

/**
 * One setting as it stands.
 */
typedef struct plait_setting_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Such as "spin_time".
     */
    const char *name;
    /**
     * The value, as plait_settings_set accepts it.
     */
    const char *value;
    /**
     * The built-in value.
     */
    const char *default_value;
    /**
     * What the setting does.
     */
    const char *help;
    /**
     * "default", "code", a file's path or a variable's name.
     */
    const char *source;
} plait_setting_info;

/**
 * A transport of this build.
 */
typedef struct plait_transport_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Such as "shm".
     */
    const char *name;
    /**
     * 1 if the settings allow it.
     */
    uint32_t enabled;
    /**
     * 1 if it reaches other hosts.
     */
    uint32_t crosses_hosts;
    /**
     * The estimated one-way time of a small message.
     */
    uint64_t latency_ns;
    /**
     * The estimated speed of large messages.
     */
    uint64_t bytes_per_second;
    /**
     * A line of "least size: name" for each protocol of messages, by rising size.
     */
    const char *protocols;
} plait_transport_info;

/**
 * A network interface of this machine.
 */
typedef struct plait_device_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Such as "eth0".
     */
    const char *name;
    /**
     * A line for each of its IP addresses.
     */
    const char *addresses;
    /**
     * 1 if it reaches this host alone.
     */
    uint32_t loopback;
    /**
     * Its largest packet in bytes, or zero if that is not known.
     */
    uint32_t mtu;
    /**
     * Its link's speed in megabits a second, or zero if that is not known.
     */
    uint64_t speed_mbps;
} plait_device_info;

/**
 * Where memory lives. As an option, host or pinned is believed, which saves asking the CUDA driver,
 * and CUDA or managed is checked. Later versions may add types.
 */
typedef uint32_t plait_memory_type;

/**
 * A GPU that CUDA shows this process.
 */
typedef struct plait_gpu_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Its product name.
     */
    const char *name;
    /**
     * The size of its memory.
     */
    uint64_t memory_bytes;
    /**
     * CUDA's number for it.
     */
    uint32_t ordinal;
    /**
     * 1 if RDMA devices may be given its memory.
     */
    uint32_t dma_buf;
} plait_gpu_info;

/**
 * A run of bytes.
 */
typedef struct plait_part {
    /**
     * The first byte. It may be NULL if there are none. Sends do not write to it.
     */
    void *data;
    /**
     * How many there are.
     */
    size_t length;
} plait_part;

/**
 * How an operation ended. Handles that do not apply to it are NULL; other such fields mean
 * nothing.
 *
 * The caller owns the four handles. plait_completion_clear frees those that are left in it; an
 * operation that fills it again does not.
 */
typedef struct plait_completion {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * PLAIT_OK, PLAIT_PENDING or the kind of failure.
     */
    plait_status status;
    /**
     * Zero.
     */
    uint32_t flags;
    /**
     * The id of an operation that is or was pending. It is stale once that has completed.
     */
    uint64_t operation;
    /**
     * The token of the options.
     */
    uint64_t token;
    /**
     * Why it failed.
     */
    struct plait_error *error;
    /**
     * What a claim got, or a receive that had no buffer.
     */
    struct plait_message *message;
    /**
     * A new connection.
     */
    struct plait_connection *connection;
    /**
     * A client that waits to be accepted or rejected.
     */
    struct plait_client *client;
    /**
     * How many bytes were sent or received. A truncated receive, a put and a stream operation
     * count them even when they fail.
     */
    size_t length;
    /**
     * The whole length of a message that was received, probed or claimed. An active message's
     * header does not count.
     */
    size_t message_length;
    /**
     * The message's tag, an active message's id, a request's method, a client's id, or the earlier
     * value of a fetching atomic's word.
     */
    uint64_t value;
    /**
     * The plait_connection_id of a tagged or active message's sender, or of a transfer's peer.
     */
    uint64_t sender;
    /**
     * The frames of `message`, which owns them.
     */
    const struct plait_part *frames;
    /**
     * How many frames there are.
     */
    size_t frame_count;
} plait_completion;

/**
 * Choices for a worker, of which there are none yet. Zero is each one's default, and so are no
 * options at all.
 */
typedef struct plait_worker_options {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Zero.
     */
    uint32_t flags;
    /**
     * Zero.
     */
    uint32_t reserved;
} plait_worker_options;

/**
 * Choices for a listener. Zero is each one's default, and so are no options at all.
 */
typedef struct plait_listen_options {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * While this many clients wait to be taken, further ones fail as PLAIT_LIMIT. Zero means 4096.
     */
    uint32_t backlog;
    /**
     * Zero.
     */
    uint32_t flags;
} plait_listen_options;

/**
 * Writes the bytes from `offset` on to `out`, and returns how many: 1 to `capacity`, or 0 to fail.
 */
typedef size_t (*plait_pack_fn)(void *state, size_t offset, void *out, size_t capacity);

/**
 * Takes the bytes at `offset`, and returns true, or false to fail. Pieces come in order.
 */
typedef bool (*plait_unpack_fn)(void *state, size_t offset, const void *data, size_t length);

/**
 * Choices for an operation, which ignores those that do not apply to it. Zero is each one's
 * default. No options at all are the same as a `wait_ns` of PLAIT_FOREVER.
 */
typedef struct plait_options {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Any word. It comes back in the completion.
     */
    uint64_t token;
    /**
     * How long the call may block before it returns PLAIT_PENDING.
     */
    uint64_t wait_ns;
    /**
     * After this time the operation is cancelled as PLAIT_TIMED_OUT. Zero means never.
     */
    uint64_t timeout_ns;
    /**
     * What the arguments `data` and `length` are: PLAIT_BYTES, PLAIT_PARTS or PLAIT_PACKED.
     */
    uint32_t layout;
    /**
     * PLAIT_NO_SLEEP and PLAIT_AFTER_STREAM. For plait_am_send also PLAIT_EAGER or
     * PLAIT_RENDEZVOUS; with neither, the size decides.
     */
    uint32_t flags;
    /**
     * A region in which all the bytes, parts or frames lie. They then need no registration.
     */
    const struct plait_region *region;
    /**
     * For sending PLAIT_PACKED.
     */
    plait_pack_fn pack;
    /**
     * For receiving PLAIT_PACKED.
     */
    plait_unpack_fn unpack;
    /**
     * For plait_connect: an id that the listener sees before it accepts.
     */
    uint64_t client_id;
    /**
     * For plait_connect: the "ip:port" to connect from. The port may be 0.
     */
    const char *local_address;
    /**
     * Of the bytes, or of every part or frame: leave it to mix types. A `region` knows its own.
     */
    plait_memory_type memory_type;
    /**
     * Zero.
     */
    uint32_t reserved;
    /**
     * For PLAIT_AFTER_STREAM: a CUstream or cudaStream_t. NULL is the legacy default stream, both
     * of the memory's CUDA context and of this thread's.
     */
    void *stream;
} plait_options;

/**
 * The way to a peer. Text that does not apply is "".
 */
typedef struct plait_path_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * "self", "shm", "rc", "ud" or "tcp".
     */
    const char *transport;
    /**
     * This side's "ip:port", if the connection was made over TCP, even if it then moved to shm.
     */
    const char *local_address;
    /**
     * The peer's, likewise.
     */
    const char *peer_address;
    /**
     * A line of "way: reason" for each faster way that is not used.
     */
    const char *passed_over;
    /**
     * 1 if large messages can be copied straight from the sender's buffer to the receiver's.
     */
    uint64_t direct_copy;
    /**
     * 1 if the peer has proved that it has the secret, or a certificate that this side trusts.
     */
    uint64_t authenticated;
    /**
     * 1 if messages go through TLS. Those that stay in this host's memory never do.
     */
    uint64_t encrypted;
    /**
     * On RDMA, a line for each of this side's ports. The first carries the messages, and the others
     * share large ones.
     */
    const char *devices;
} plait_path_info;

/**
 * Choices for allocating or registering, each of which ignores the other's. Zero is each one's
 * default, and so are no options at all.
 */
typedef struct plait_region_options {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * What to allocate, by default host memory, or what is being registered.
     */
    plait_memory_type memory_type;
    /**
     * PLAIT_ON_GPU for allocating, and PLAIT_AFTER_STREAM for registering.
     */
    uint32_t flags;
    /**
     * For allocating host memory: the address of the page at which it must start.
     */
    void *address;
    /**
     * For PLAIT_AFTER_STREAM, as in plait_options. Registering blocks until that work has ended.
     */
    void *stream;
    /**
     * For PLAIT_ON_GPU: the device's `ordinal`, as in plait_gpu_info.
     */
    uint32_t gpu;
    /**
     * Zero.
     */
    uint32_t reserved;
} plait_region_options;

/**
 * A region, as its owner or a peer knows it.
 */
typedef struct plait_memory_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * The first byte, for the owner, which may be a GPU's. A key gives NULL: see plait_key_pointer.
     */
    void *data;
    /**
     * How many bytes it has.
     */
    size_t length;
    /**
     * The address of the first byte in the owner's process.
     */
    uint64_t owner_address;
    /**
     * Any of PLAIT_READ, PLAIT_WRITE and PLAIT_ATOMIC.
     */
    uint32_t rights;
    /**
     * Where it lives, for the owner. A key gives PLAIT_MEMORY_AUTO.
     */
    plait_memory_type memory_type;
    /**
     * The packed key, to give to peers.
     */
    const void *key;
    /**
     * How many bytes that has.
     */
    size_t key_length;
} plait_memory_info;

/**
 * How a counter moves. Later versions may add kinds.
 */
typedef uint32_t plait_counter_kind;

/**
 * One of the things that are counted. The text is static.
 */
typedef struct plait_counter_info {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * Such as "tags_sent".
     */
    const char *name;
    /**
     * Such as "bytes" or "messages".
     */
    const char *unit;
    /**
     * What it counts, in a sentence.
     */
    const char *help;
    /**
     * How it moves.
     */
    plait_counter_kind kind;
    /**
     * 1 if connections and transports have it. Every counter can be read for a whole worker.
     */
    uint32_t per_endpoint;
} plait_counter_info;

/**
 * Puts the `length` bytes of each rank's `own` into `all`, in the order of ranks. It returns true,
 * or false to fail.
 */
typedef bool (*plait_all_gather_fn)(void *state, const void *own, void *all, size_t length);

/**
 * What a collective does: PLAIT_BARRIER to PLAIT_ALL_TO_ALL_V. A block is one rank's share of a
 * buffer that has one for each rank.
 */
typedef uint32_t plait_collective_kind;

/**
 * The type of a collective's elements: PLAIT_I8 to PLAIT_OPAQUE.
 */
typedef uint32_t plait_datatype;

/**
 * How a collective combines the ranks' elements: PLAIT_SUM to PLAIT_CUSTOM_COMMUTING.
 */
typedef uint32_t plait_reduction;

/**
 * An associative operation: for `count` elements, right[i] = left[i] op right[i]. It returns true,
 * or false to fail the group as PLAIT_CALLBACK. With PLAIT_CUSTOM, `left` stands for lower ranks.
 *
 * It gets any part of the data at a time, aligned like the buffers up to 128 bytes. It may run on
 * the group's own thread, and must not use its group or that group's requests.
 */
typedef bool (*plait_combine_fn)(void *state, const void *left, void *right, size_t count);

/**
 * A collective with its buffers. What its kind does not use on this rank is ignored, but only the
 * `_V` kinds may have counts and offsets. All but the buffers and `state` is copied by the call.
 *
 * The buffers lie apart, or else the collective is in place: `input` is `output`, or, where only
 * one of them has a block for each rank, the other points to this rank's block in it. Buffers in
 * GPU memory are refused as PLAIT_UNSUPPORTED.
 */
typedef struct plait_collective {
    /**
     * The sizeof this struct.
     */
    size_t size;
    /**
     * What to do. It has no default.
     */
    plait_collective_kind kind;
    /**
     * Of the elements of both buffers. It has no default.
     */
    plait_datatype datatype;
    /**
     * For PLAIT_OPAQUE: the bytes of an element.
     */
    uint32_t width;
    /**
     * For the kinds that reduce. It has no default.
     */
    plait_reduction reduction;
    /**
     * For a broadcast, reduce, gather or scatter.
     */
    size_t root;
    /**
     * It is only read, unless it is in place. It may be NULL if it has no elements.
     */
    const void *input;
    /**
     * It may be NULL if it has no elements.
     */
    void *output;
    /**
     * The elements of one block, or of the whole buffer in a broadcast, reduce or all-reduce. In a
     * `_V` kind it is for the buffer without counts, which is this rank's block.
     */
    size_t count;
    /**
     * The elements of each rank's block of the input.
     */
    const size_t *input_counts;
    /**
     * Where those blocks start, in elements. With NULL they lie side by side.
     */
    const size_t *input_offsets;
    /**
     * The elements of each rank's block of the output.
     */
    const size_t *output_counts;
    /**
     * Where those blocks start, in elements. With NULL they lie side by side. They must not
     * overlap.
     */
    const size_t *output_offsets;
    /**
     * For PLAIT_CUSTOM and PLAIT_CUSTOM_COMMUTING.
     */
    plait_combine_fn combine;
    /**
     * The first argument of `combine`. It is in use for as long as the buffers are.
     */
    void *state;
} plait_collective;

/**
 * Success.
 */
#define PLAIT_OK 0

/**
 * The operation goes on, and completes later.
 */
#define PLAIT_PENDING 1

/**
 * An argument or setting is wrong, or an id is stale.
 */
#define PLAIT_INVALID_INPUT -1

/**
 * The operation was cancelled, its connection was closed by force on this side, or its group was
 * aborted.
 */
#define PLAIT_CANCELED -2

/**
 * A deadline or the handshake time limit passed.
 */
#define PLAIT_TIMED_OUT -3

/**
 * The message is longer than the buffer, which holds its first part.
 */
#define PLAIT_TRUNCATED -4

/**
 * One side closed gracefully, the listener or the worker was stopped, or the group was closed.
 */
#define PLAIT_CLOSED -5

/**
 * The peer died, closed by force, or its host stopped answering.
 */
#define PLAIT_PEER_LOST -6

/**
 * Nothing listens at the address, or no enabled transport reaches it.
 */
#define PLAIT_UNREACHABLE -7

/**
 * The peer rejected the connection, declined the message or failed the call.
 */
#define PLAIT_REJECTED -8

/**
 * One side refused the other's secret or certificate, or its lack of encryption. Or a region was
 * freed, or does not allow an operation: by its rights, bounds or alignment.
 */
#define PLAIT_ACCESS_DENIED -9

/**
 * The peer broke the wire protocol, or shares no version of it with us.
 */
#define PLAIT_PROTOCOL -10

/**
 * A limit of plait or of the operating system was reached.
 */
#define PLAIT_LIMIT -11

/**
 * The address is taken: by another listener, or by other memory.
 */
#define PLAIT_ADDRESS_IN_USE -12

/**
 * A callback of the program's failed: to pack, unpack, reduce or all-gather.
 */
#define PLAIT_CALLBACK -13

/**
 * The handle was inherited through fork, and belongs to the parent process.
 */
#define PLAIT_FORKED -14

/**
 * This version of plait does not support it, or it needs a GPU and there is none.
 */
#define PLAIT_UNSUPPORTED -15

/**
 * Any other failure of the operating system, or a bug in plait.
 */
#define PLAIT_SYSTEM -16

/**
 * Memory type: whichever the CUDA driver says, if the program has started one, and else host.
 */
#define PLAIT_MEMORY_AUTO 0

/**
 * Memory type: ordinary memory.
 */
#define PLAIT_MEMORY_HOST 1

/**
 * Memory type: host memory that CUDA has page-locked.
 */
#define PLAIT_MEMORY_PINNED 2

/**
 * Memory type: the memory of an NVIDIA GPU.
 */
#define PLAIT_MEMORY_CUDA 3

/**
 * Memory type: CUDA's managed memory. It counts as GPU memory.
 */
#define PLAIT_MEMORY_MANAGED 4

/**
 * It only grows, until a reset makes it zero.
 */
#define PLAIT_COUNTER_TOTAL 1

/**
 * It says how much there is now. A reset leaves it.
 */
#define PLAIT_COUNTER_LEVEL 2

/**
 * The highest that a level has been. A reset lowers it to that level.
 */
#define PLAIT_COUNTER_PEAK 3

/**
 * Datatype: int8_t.
 */
#define PLAIT_I8 201

/**
 * Datatype: int16_t.
 */
#define PLAIT_I16 202

/**
 * Datatype: int32_t.
 */
#define PLAIT_I32 203

/**
 * Datatype: int64_t.
 */
#define PLAIT_I64 204

/**
 * Datatype: uint8_t, and plain bytes.
 */
#define PLAIT_U8 205

/**
 * Datatype: uint16_t.
 */
#define PLAIT_U16 206

/**
 * Datatype: uint32_t.
 */
#define PLAIT_U32 207

/**
 * Datatype: uint64_t.
 */
#define PLAIT_U64 208

/**
 * Datatype: IEEE 754's 16-bit float.
 */
#define PLAIT_F16 209

/**
 * Datatype: bfloat16.
 */
#define PLAIT_BF16 210

/**
 * Datatype: float.
 */
#define PLAIT_F32 211

/**
 * Datatype: double.
 */
#define PLAIT_F64 212

/**
 * Datatype: `width` bytes, which only a custom reduction can combine.
 */
#define PLAIT_OPAQUE 213

/**
 * Reduction: `+`. Integers wrap.
 */
#define PLAIT_SUM 301

/**
 * Reduction: `*`. Integers wrap.
 */
#define PLAIT_PRODUCT 302

/**
 * Reduction: the least. A NaN wins.
 */
#define PLAIT_MIN 303

/**
 * Reduction: the greatest. A NaN wins.
 */
#define PLAIT_MAX 304

/**
 * Reduction: `&`, of integers.
 */
#define PLAIT_BIT_AND 305

/**
 * Reduction: `|`, of integers.
 */
#define PLAIT_BIT_OR 306

/**
 * Reduction: `^`, of integers.
 */
#define PLAIT_BIT_XOR 307

/**
 * Reduction: the callback `combine`, applied in the order of ranks.
 */
#define PLAIT_CUSTOM 308

/**
 * Reduction: the callback `combine`, in whichever order is fastest.
 */
#define PLAIT_CUSTOM_COMMUTING 309

/**
 * Kind: completes once every rank has started it. It has no data.
 */
#define PLAIT_BARRIER 101

/**
 * Kind: the root's input becomes every output.
 */
#define PLAIT_BROADCAST 102

/**
 * Kind: the reduction of all inputs, element by element, becomes the root's output.
 */
#define PLAIT_REDUCE 103

/**
 * Kind: that reduction becomes every output, with the same bits.
 */
#define PLAIT_ALL_REDUCE 104

/**
 * Kind: block i of that reduction becomes rank i's output.
 */
#define PLAIT_REDUCE_SCATTER 105

/**
 * Kind: rank i's input becomes block i of the root's output.
 */
#define PLAIT_GATHER 106

/**
 * Kind: block i of the root's input becomes rank i's output.
 */
#define PLAIT_SCATTER 107

/**
 * Kind: rank i's input becomes block i of every output.
 */
#define PLAIT_ALL_GATHER 108

/**
 * Kind: block j of rank i's input becomes block i of rank j's output.
 */
#define PLAIT_ALL_TO_ALL 109

/**
 * Kind: PLAIT_REDUCE_SCATTER with `input_counts`, the same on all ranks, and no offsets.
 */
#define PLAIT_REDUCE_SCATTER_V 110

/**
 * Kind: PLAIT_GATHER with `output_counts`, which only the root needs.
 */
#define PLAIT_GATHER_V 111

/**
 * Kind: PLAIT_SCATTER with `input_counts`, which only the root needs.
 */
#define PLAIT_SCATTER_V 112

/**
 * Kind: PLAIT_ALL_GATHER with `output_counts`, the same on all ranks.
 */
#define PLAIT_ALL_GATHER_V 113

/**
 * Kind: PLAIT_ALL_TO_ALL with `input_counts` and `output_counts`.
 */
#define PLAIT_ALL_TO_ALL_V 114

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * A status in a word or two, such as "peer lost". The text is static.
 */
const char *plait_status_name(plait_status status);

/**
 * The kind of a failure. NULL gives PLAIT_OK.
 */
plait_status plait_error_status(const struct plait_error *error);

/**
 * The cause of a failure, for people. NULL gives "".
 */
const char *plait_error_message(const struct plait_error *error);

/**
 * Frees an error.
 */
void plait_error_free(struct plait_error *error);

/**
 * Makes the built-in settings, whatever the environment says.
 */
plait_status plait_settings_new(struct plait_settings **settings, struct plait_error **error);

/**
 * Makes the settings of the environment: UCX_* variables, then the file that PLAIT_CONFIG names,
 * then PLAIT_* variables.
 */
plait_status plait_settings_from_env(struct plait_settings **settings, struct plait_error **error);

/**
 * Applies all of a TOML file, or none of it. The path need not be UTF-8.
 */
plait_status plait_settings_load(const struct plait_settings *settings,
                                 const char *path,
                                 struct plait_error **error);

/**
 * Changes one setting, such as "rndv_threshold" to "8 KiB".
 */
plait_status plait_settings_set(const struct plait_settings *settings,
                                const char *name,
                                const char *value,
                                struct plait_error **error);

/**
 * Gives the value of one setting.
 */
plait_status plait_settings_get(const struct plait_settings *settings,
                                const char *name,
                                const char **value,
                                struct plait_error **error);

/**
 * How many settings there are.
 */
size_t plait_setting_count(void);

/**
 * Describes the setting at an index below plait_setting_count.
 */
plait_status plait_setting_at(const struct plait_settings *settings,
                              size_t index,
                              struct plait_setting_info *info,
                              struct plait_error **error);

/**
 * Frees settings.
 */
void plait_settings_free(struct plait_settings *settings);

/**
 * The version of the library, such as "0.1.0". The text is static.
 */
const char *plait_version(void);

/**
 * The latest version of the wire protocol that the library speaks.
 */
uint32_t plait_wire_version(void);

/**
 * How many transports there are.
 */
size_t plait_transport_count(void);

/**
 * Describes the transport at an index below plait_transport_count. The fastest is first.
 */
plait_status plait_transport_at(const struct plait_settings *settings,
                                size_t index,
                                struct plait_transport_info *info,
                                struct plait_error **error);

/**
 * Gives the number of network interfaces, which may change at any time.
 */
plait_status plait_device_count(size_t *count, struct plait_error **error);

/**
 * Describes the interface at an index below plait_device_count. `settings` keeps the text.
 */
plait_status plait_device_at(const struct plait_settings *settings,
                             size_t index,
                             struct plait_device_info *info,
                             struct plait_error **error);

/**
 * Gives the type of the memory at any address, never PLAIT_MEMORY_AUTO. It starts no driver.
 */
plait_status plait_memory_type_of(const void *address,
                                  plait_memory_type *memory_type,
                                  struct plait_error **error);

/**
 * Starts the CUDA driver, and gives the number of GPUs. It makes no CUDA context. With no driver or
 * no GPU the count is zero, and it fails as PLAIT_UNSUPPORTED to tell why.
 */
plait_status plait_gpu_count(size_t *count, struct plait_error **error);

/**
 * Describes the GPU at an index below plait_gpu_count. `settings` keeps the text.
 */
plait_status plait_gpu_at(const struct plait_settings *settings,
                          size_t index,
                          struct plait_gpu_info *info,
                          struct plait_error **error);

/**
 * Makes a context with a copy of `settings`, or with those of the environment if that is NULL.
 */
plait_status plait_context_new(const struct plait_settings *settings,
                               struct plait_context **context,
                               struct plait_error **error);

/**
 * Makes a copy of the settings in force.
 */
plait_status plait_context_settings(const struct plait_context *context,
                                    struct plait_settings **settings,
                                    struct plait_error **error);

/**
 * Frees a context. Its workers and regions live on.
 */
void plait_context_free(struct plait_context *context);

/**
 * Frees the handles in a completion, and sets them and `frames` to NULL. To keep one, copy it out
 * and set its field to NULL first.
 */
void plait_completion_clear(struct plait_completion *completion);

/**
 * Makes a worker.
 */
plait_status plait_worker_new(const struct plait_context *context,
                              const struct plait_worker_options *options,
                              struct plait_worker **worker,
                              struct plait_error **error);

/**
 * Gives the worker's address, for plait_connect_worker. Whoever has it can connect, unless a
 * secret or a certificate is required.
 */
plait_status plait_worker_address(const struct plait_worker *worker,
                                  const void **address,
                                  size_t *length,
                                  struct plait_error **error);

/**
 * Drives the worker until some pending operations have completed, `wait_ns` has passed, or
 * plait_wake is called. A wait of zero makes progress once.
 *
 * It stores up to `capacity` completions, each of `stride` bytes (the sizeof one), and their number,
 * which may be zero, in `count`. Of several threads that poll, one gets each completion. It fails
 * as PLAIT_CLOSED when the worker is stopped and has no more to give.
 */
plait_status plait_poll(const struct plait_worker *worker,
                        struct plait_completion *completions,
                        size_t capacity,
                        size_t stride,
                        uint64_t wait_ns,
                        size_t *count,
                        struct plait_error **error);

/**
 * Drives the worker until one operation has completed, and returns its status. No poll gets it
 * meanwhile. If `wait_ns` passes first this returns PLAIT_PENDING, and the operation goes on.
 *
 * An id that is stale, or that another thread waits for, gives PLAIT_INVALID_INPUT with a
 * completion whose `operation` is zero.
 */
plait_status plait_wait(const struct plait_worker *worker,
                        uint64_t operation,
                        uint64_t wait_ns,
                        struct plait_completion *completion);

/**
 * Makes one plait_poll return with no completions: one that waits now, or else the next that would.
 * It also makes an armed descriptor readable.
 */
plait_status plait_wake(const struct plait_worker *worker, struct plait_error **error);

/**
 * Asks that a pending operation end early, as PLAIT_CANCELED. That wins until its message is
 * matched. Either way it still completes, and has its buffers until then.
 */
plait_status plait_cancel(const struct plait_worker *worker,
                          uint64_t operation,
                          struct plait_error **error);

/**
 * Cancels a pending operation as PLAIT_TIMED_OUT after `timeout_ns`, which may be zero. This
 * replaces an earlier deadline; PLAIT_FOREVER means none.
 */
plait_status plait_set_timeout(const struct plait_worker *worker,
                               uint64_t operation,
                               uint64_t timeout_ns,
                               struct plait_error **error);

/**
 * Gives the descriptor to wait for after plait_worker_arm, by level or by edge. Do not read or
 * close it.
 */
plait_status plait_worker_fd(const struct plait_worker *worker,
                             int *fd,
                             struct plait_error **error);

/**
 * Makes progress for a few microseconds, and prepares one event loop to sleep.
 *
 * If `armed` becomes true, the descriptor turns readable when there is work or a completion,
 * whatever other threads do meanwhile. Then, or at once if it is false, call plait_poll with a
 * wait of zero and arm again. It fails as PLAIT_CLOSED when plait_poll would.
 */
plait_status plait_worker_arm(const struct plait_worker *worker,
                              bool *armed,
                              struct plait_error **error);

/**
 * Starts a thread that drives the worker whenever nobody else does, unless there is one. It has all
 * signals blocked, sleeps while there is no traffic, and ends with the worker's last handle.
 */
plait_status plait_worker_start_thread(const struct plait_worker *worker,
                                       struct plait_error **error);

/**
 * Closes every listener and connection by force, and cancels every operation, also those that
 * other threads block in. Pending ones still complete, and new ones fail as PLAIT_CLOSED.
 */
plait_status plait_worker_stop(const struct plait_worker *worker, struct plait_error **error);

/**
 * Stops a worker and frees it. Completions that were not taken are dropped, and on return the buffers
 * of their operations are free. Close its connections first, so that all that was sent arrives.
 * Its other handles must still be freed.
 */
void plait_worker_free(struct plait_worker *worker);

/**
 * Takes clients at "host:port", where the port may be 0.
 */
plait_status plait_listen(const struct plait_worker *worker,
                          const char *address,
                          const struct plait_listen_options *options,
                          struct plait_listener **listener,
                          struct plait_error **error);

/**
 * The "ip:port" that a listener is bound to, with the port that the system chose. NULL gives "".
 */
const char *plait_listener_address(const struct plait_listener *listener);

/**
 * Accepts the next client. The completion has its `connection`.
 */
plait_status plait_accept(const struct plait_listener *listener,
                          const struct plait_options *options,
                          struct plait_completion *completion);

/**
 * Takes the next client undecided. The completion has the `client`, and its id as `value`.
 */
plait_status plait_next_client(const struct plait_listener *listener,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * Frees the address, and drops the clients that have not been taken. Accepts fail as PLAIT_CLOSED,
 * and connections live on.
 */
plait_status plait_listener_close(const struct plait_listener *listener,
                                  struct plait_error **error);

/**
 * Closes a listener and frees it.
 */
void plait_listener_free(struct plait_listener *listener);

/**
 * Gives a client's address, and the transport that it would use.
 */
plait_status plait_client_path(const struct plait_client *client,
                               struct plait_path_info *info,
                               struct plait_error **error);

/**
 * Lets a client in: on `worker`, or on its listener's if that is NULL.
 */
plait_status plait_client_accept(const struct plait_client *client,
                                 const struct plait_worker *worker,
                                 struct plait_connection **connection,
                                 struct plait_error **error);

/**
 * Turns a client away. It fails as PLAIT_REJECTED.
 */
plait_status plait_client_reject(const struct plait_client *client, struct plait_error **error);

/**
 * Frees a client. One that is still undecided fails as PLAIT_PEER_LOST.
 */
void plait_client_free(struct plait_client *client);

/**
 * Connects to the listener at "host:port", and ends when that has accepted. The completion has the
 * `connection`.
 */
plait_status plait_connect(const struct plait_worker *worker,
                           const char *address,
                           const struct plait_options *options,
                           struct plait_completion *completion);

/**
 * Makes a connection to the worker with this plait_worker_address, which may be this one. It connects
 * when it is first used. Our nth connection to a peer and its nth to us are the two ends of one.
 */
plait_status plait_connect_worker(const struct plait_worker *worker,
                                  const void *address,
                                  size_t length,
                                  struct plait_connection **connection,
                                  struct plait_error **error);

/**
 * Waits for the next peer that connects to this worker's address unasked. The completion has the
 * `connection`.
 */
plait_status plait_next_joined(const struct plait_worker *worker,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * The number by which a completion names a connection as its `sender`. Only NULL gives zero.
 */
uint64_t plait_connection_id(const struct plait_connection *connection);

/**
 * Makes one more handle of the connection with this id, unless that has been closed. A peer that
 * plait_next_joined has yet to give stays open when this handle is freed.
 */
plait_status plait_connection_from_id(const struct plait_worker *worker,
                                      uint64_t id,
                                      struct plait_connection **connection,
                                      struct plait_error **error);

/**
 * Gives the transport that a connection took, and why others were passed over. It fails as
 * PLAIT_CLOSED before the connection is made, which plait_flush waits for, and after it is closed.
 */
plait_status plait_connection_path(const struct plait_connection *connection,
                                   struct plait_path_info *info,
                                   struct plait_error **error);

/**
 * Ends when the connection is made, its earlier one-sided operations are complete at the peer, and
 * its earlier sends are on their way. It reports the first put or atomic that the peer refused.
 */
plait_status plait_flush(const struct plait_connection *connection,
                         const struct plait_options *options,
                         struct plait_completion *completion);

/**
 * Waits until no more can come from the peer. It succeeds if the peer has closed or shut down, and
 * fails if the connection has failed or was closed on this side. What was sent may still wait to
 * be received.
 */
plait_status plait_ended(const struct plait_connection *connection,
                         const struct plait_options *options,
                         struct plait_completion *completion);

/**
 * Sends no more messages of any kind, after the earlier ones. The peer may go on sending.
 */
plait_status plait_shutdown(const struct plait_connection *connection,
                            const struct plait_options *options,
                            struct plait_completion *completion);

/**
 * Closes a connection gracefully. Once this has succeeded the peer gets every message, even if the
 * process exits. A cancel or a timeout closes by force. The handle must still be freed.
 */
plait_status plait_close(const struct plait_connection *connection,
                         const struct plait_options *options,
                         struct plait_completion *completion);

/**
 * Closes a connection by force. Its operations fail as PLAIT_CANCELED, and the peer's as
 * PLAIT_PEER_LOST. The handle must still be freed.
 */
plait_status plait_abort(const struct plait_connection *connection, struct plait_error **error);

/**
 * Frees a handle. With the last one, and the last operation, request or claim that came by one, the
 * connection closes gracefully in the background.
 */
void plait_connection_free(struct plait_connection *connection);

/**
 * Sends a tagged message. A small one mostly is over at once; a large one, when it is received.
 */
plait_status plait_tag_send(const struct plait_connection *connection,
                            uint64_t tag,
                            const void *data,
                            size_t length,
                            const struct plait_options *options,
                            struct plait_completion *completion);

/**
 * Sends a tagged message, and ends only after a receive has matched it.
 */
plait_status plait_tag_send_sync(const struct plait_connection *connection,
                                 uint64_t tag,
                                 const void *data,
                                 size_t length,
                                 const struct plait_options *options,
                                 struct plait_completion *completion);

/**
 * Receives the oldest message whose tag equals `tag` in the bits of `mask`. It takes from any peer
 * if `from` is NULL; otherwise it fails when that connection ends. The completion has the tag as
 * `value`, the `sender` and the `length`. A longer message fills the buffer: PLAIT_TRUNCATED.
 */
plait_status plait_tag_recv(const struct plait_worker *worker,
                            const struct plait_connection *from,
                            uint64_t tag,
                            uint64_t mask,
                            void *data,
                            size_t length,
                            const struct plait_options *options,
                            struct plait_completion *completion);

/**
 * As plait_tag_recv, for any length. The completion's `message` has one frame.
 */
plait_status plait_tag_recv_message(const struct plait_worker *worker,
                                    const struct plait_connection *from,
                                    uint64_t tag,
                                    uint64_t mask,
                                    const struct plait_options *options,
                                    struct plait_completion *completion);

/**
 * Waits for a message that plait_tag_recv would take, and leaves it there. The completion has its
 * tag as `value`, its `sender` and its `message_length`.
 */
plait_status plait_tag_probe(const struct plait_worker *worker,
                             const struct plait_connection *from,
                             uint64_t tag,
                             uint64_t mask,
                             const struct plait_options *options,
                             struct plait_completion *completion);

/**
 * As plait_tag_probe, and sets the message aside for plait_fetch. Any receive that waits goes
 * first. The completion also has a `message` of one empty frame.
 */
plait_status plait_tag_claim(const struct plait_worker *worker,
                             const struct plait_connection *from,
                             uint64_t tag,
                             uint64_t mask,
                             const struct plait_options *options,
                             struct plait_completion *completion);

/**
 * As plait_tag_probe, but it makes progress once and is never pending. If there is no such message,
 * it succeeds with a `sender` of zero.
 */
plait_status plait_tag_peek(const struct plait_worker *worker,
                            const struct plait_connection *from,
                            uint64_t tag,
                            uint64_t mask,
                            struct plait_completion *completion);

/**
 * Sends an active message, whose id is below PLAIT_RESERVED_IDS. The header is host memory, and is
 * copied before this returns.
 */
plait_status plait_am_send(const struct plait_connection *connection,
                           uint32_t id,
                           const void *header,
                           size_t header_length,
                           const void *data,
                           size_t length,
                           const struct plait_options *options,
                           struct plait_completion *completion);

/**
 * Receives the next active message, of any peer if `from` is NULL. The completion has its id as
 * `value`, the `sender`, and a `message` of two frames: the header and the payload.
 */
plait_status plait_am_recv(const struct plait_worker *worker,
                           const struct plait_connection *from,
                           const struct plait_options *options,
                           struct plait_completion *completion);

/**
 * As plait_am_recv, but leaves the payload for plait_fetch. The completion has its
 * `message_length`, and a `message` of one frame: the header.
 */
plait_status plait_am_claim(const struct plait_worker *worker,
                            const struct plait_connection *from,
                            const struct plait_options *options,
                            struct plait_completion *completion);

/**
 * Receives the payload of a message from plait_am_claim or plait_tag_claim. A longer one fills the
 * buffer: PLAIT_TRUNCATED. One that its sender has withdrawn gives PLAIT_CANCELED. The message
 * must still be freed, which may be done at once.
 */
plait_status plait_fetch(const struct plait_message *message,
                         void *data,
                         size_t length,
                         const struct plait_options *options,
                         struct plait_completion *completion);

/**
 * Sends a list of frames as one message.
 */
plait_status plait_send_frames(const struct plait_connection *connection,
                               const struct plait_part *frames,
                               size_t count,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * Receives the next list of frames. The completion has the `message`.
 */
plait_status plait_recv_frames(const struct plait_connection *connection,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * Sends a request, and ends with its reply as the completion's `message`. `method` is for the peer to
 * interpret. Any number of calls may be pending. It fails as PLAIT_REJECTED if the peer fails the
 * request, or frees it unanswered.
 */
plait_status plait_call(const struct plait_connection *connection,
                        uint32_t method,
                        const struct plait_part *frames,
                        size_t count,
                        const struct plait_options *options,
                        struct plait_completion *completion);

/**
 * Receives the request of the peer's next call. The completion has it as `message`, and the method
 * as `value`.
 */
plait_status plait_recv_request(const struct plait_connection *connection,
                                const struct plait_options *options,
                                struct plait_completion *completion);

/**
 * Ends a request's call with these frames. If they are the request's own, free it after the reply
 * has completed.
 */
plait_status plait_reply(const struct plait_message *message,
                         const struct plait_part *frames,
                         size_t count,
                         const struct plait_options *options,
                         struct plait_completion *completion);

/**
 * Ends a request's call as PLAIT_REJECTED, with the first 4 KiB of `reason` as the error's message.
 */
plait_status plait_reply_error(const struct plait_message *message,
                               const char *reason,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * Frees a message and its frames. A request that is still unanswered fails its call. A claimed
 * message that was not fetched is declined: a send that waits for it fails as PLAIT_REJECTED.
 */
void plait_message_free(struct plait_message *message);

/**
 * Appends bytes to the stream. If it is cancelled, the completion's `length` tells how many went.
 */
plait_status plait_stream_send(const struct plait_connection *connection,
                               const void *data,
                               size_t length,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * Receives at least one byte of the stream, in any layout but PLAIT_PACKED. At the stream's end it
 * fails as PLAIT_CLOSED.
 */
plait_status plait_stream_recv(const struct plait_connection *connection,
                               void *data,
                               size_t length,
                               const struct plait_options *options,
                               struct plait_completion *completion);

/**
 * Fills the buffer from the stream. If it fails, the completion's `length` tells what it took.
 */
plait_status plait_stream_recv_all(const struct plait_connection *connection,
                                   void *data,
                                   size_t length,
                                   const struct plait_options *options,
                                   struct plait_completion *completion);

/**
 * Makes a region of new, zeroed bytes. Local peers map one in host memory, so their operations need
 * no progress here. Any other type starts the CUDA driver, and is served as if it were registered.
 */
plait_status plait_region_allocate(const struct plait_context *context,
                                   size_t length,
                                   uint32_t rights,
                                   const struct plait_region_options *options,
                                   struct plait_region **region,
                                   struct plait_error **error);

/**
 * Makes a region of the program's own memory, which the context's workers serve while they are
 * driven. The memory may be read-only if peers may only read, and nothing is received into it.
 */
plait_status plait_region_register(const struct plait_context *context,
                                   void *address,
                                   size_t length,
                                   uint32_t rights,
                                   const struct plait_region_options *options,
                                   struct plait_region **region,
                                   struct plait_error **error);

/**
 * Gives a region's memory and its packed key.
 */
plait_status plait_region_info(const struct plait_region *region,
                               struct plait_memory_info *info,
                               struct plait_error **error);

/**
 * Frees a region. On return no peer changes memory that the program can reach. An allocation lasts
 * until the operations that name the region in their options have completed.
 */
void plait_region_free(struct plait_region *region);

/**
 * Reads a packed key. It knows its own length, so any bytes after it are ignored.
 */
plait_status plait_key_unpack(const void *packed,
                              size_t length,
                              struct plait_key **key,
                              struct plait_error **error);

/**
 * Whether two keys name the same region. NULL equals NULL alone.
 */
bool plait_key_equal(const struct plait_key *first, const struct plait_key *second);

/**
 * Describes a key's region.
 */
plait_status plait_key_info(const struct plait_key *key,
                            struct plait_memory_info *info,
                            struct plait_error **error);

/**
 * Gives the address here of a local peer's allocated region, valid while the key lives. Nothing checks
 * what is done through it. A region that cannot be mapped gives PLAIT_UNSUPPORTED.
 */
plait_status plait_key_pointer(const struct plait_connection *connection,
                               const struct plait_key *key,
                               void **pointer,
                               struct plait_error **error);

/**
 * Frees a key. Operations that were started with it go on.
 */
void plait_key_free(struct plait_key *key);

/**
 * Writes into a peer's region. It is over when the buffer is free; only a flush says that the bytes
 * are there.
 */
plait_status plait_put(const struct plait_connection *connection,
                       const struct plait_key *key,
                       size_t offset,
                       const void *data,
                       size_t length,
                       const struct plait_options *options,
                       struct plait_completion *completion);

/**
 * Fills the buffer from a peer's region.
 */
plait_status plait_get(const struct plait_connection *connection,
                       const struct plait_key *key,
                       size_t offset,
                       void *data,
                       size_t length,
                       const struct plait_options *options,
                       struct plait_completion *completion);

/**
 * Changes an aligned word of `width` bytes, 4 or 8, atomically. It is over as a put is.
 */
plait_status plait_atomic(const struct plait_connection *connection,
                          const struct plait_key *key,
                          size_t offset,
                          size_t width,
                          uint32_t action,
                          uint64_t operand,
                          uint64_t expected,
                          const struct plait_options *options,
                          struct plait_completion *completion);

/**
 * As plait_atomic, and ends with the word's earlier value as the completion's `value`.
 */
plait_status plait_fetch_atomic(const struct plait_connection *connection,
                                const struct plait_key *key,
                                size_t offset,
                                size_t width,
                                uint32_t action,
                                uint64_t operand,
                                uint64_t expected,
                                const struct plait_options *options,
                                struct plait_completion *completion);

/**
 * Makes the one-sided operations and the sends that follow on each connection take effect after the
 * one-sided operations before it there. It does not wait.
 */
plait_status plait_fence(const struct plait_worker *worker, struct plait_error **error);

/**
 * Flushes every connection, and reports the first failure.
 */
plait_status plait_flush_all(const struct plait_worker *worker,
                             const struct plait_options *options,
                             struct plait_completion *completion);

/**
 * How many counters there are. Later versions keep each one's index.
 */
size_t plait_counter_count(void);

/**
 * Describes the counter at an index below plait_counter_count.
 */
plait_status plait_counter_at(size_t index,
                              struct plait_counter_info *info,
                              struct plait_error **error);

/**
 * Gives the index of the counter with this name.
 */
plait_status plait_counter_named(const char *name, size_t *index, struct plait_error **error);

/**
 * Reads a counter of the whole worker, with the connections that are gone. It visits the
 * connections that are being polled, as one round of progress does; idle ones cost nothing. Frames
 * and calls count as active messages.
 */
plait_status plait_worker_counter(const struct plait_worker *worker,
                                  size_t index,
                                  uint64_t *value,
                                  struct plait_error **error);

/**
 * Reads the share of a worker's connections, past and present, on "self", "shm", "rc", "ud" or "tcp".
 */
plait_status plait_transport_counter(const struct plait_worker *worker,
                                     const char *transport,
                                     size_t index,
                                     uint64_t *value,
                                     struct plait_error **error);

/**
 * Reads one connection's share. It fails as PLAIT_CLOSED once that has been closed on this side.
 */
plait_status plait_connection_counter(const struct plait_connection *connection,
                                      size_t index,
                                      uint64_t *value,
                                      struct plait_error **error);

/**
 * Zeroes every total of a worker, its transports and its connections, and lowers each peak to its
 * level.
 */
plait_status plait_worker_reset_counters(const struct plait_worker *worker,
                                         struct plait_error **error);

/**
 * Forms the group that the launcher describes: `plait run -n`, torchrun, Slurm or MPI's. With
 * none, the process is a group of one. The setting `group_timeout` limits the wait for the others.
 */
plait_status plait_group_from_env(const struct plait_context *context,
                                  struct plait_group **group,
                                  struct plait_error **error);

/**
 * Forms a group at `rendezvous`, a "host:port" at which rank 0 listens until all have come. Ranks
 * may start in any order.
 */
plait_status plait_group_join(const struct plait_context *context,
                              size_t rank,
                              size_t size,
                              const char *rendezvous,
                              struct plait_group **group,
                              struct plait_error **error);

/**
 * Forms a group through an all-gather that the program has already, such as MPI's. That is called
 * once, on this thread. Its bytes let their holder connect, so keep them to the ranks.
 */
plait_status plait_group_with_all_gather(const struct plait_context *context,
                                         size_t rank,
                                         size_t size,
                                         plait_all_gather_fn all_gather,
                                         void *state,
                                         struct plait_group **group,
                                         struct plait_error **error);

/**
 * Forms a group of the ranks that give the same `color`, ordered by `key` and then by their ranks
 * here. It is one collective of `group`. With PLAIT_NO_COLOR, `part` becomes NULL. The new group
 * fails and closes apart from the old one.
 */
plait_status plait_group_split(const struct plait_group *group,
                               uint64_t color,
                               int64_t key,
                               struct plait_group **part,
                               struct plait_error **error);

/**
 * This member's number, from 0. NULL gives SIZE_MAX.
 */
size_t plait_group_rank(const struct plait_group *group);

/**
 * The number of ranks. NULL gives 0.
 */
size_t plait_group_size(const struct plait_group *group);

/**
 * Replaces the setting `group_timeout`: how long each collective may take from its turn on, before
 * the group fails as PLAIT_TIMED_OUT. Zero and PLAIT_FOREVER mean no limit.
 */
plait_status plait_group_set_timeout(const struct plait_group *group,
                                     uint64_t timeout_ns,
                                     struct plait_error **error);

/**
 * Runs a collective, and returns when this rank's part is done. After a failure the output may
 * have been partly written.
 */
plait_status plait_group_run(const struct plait_group *group,
                             const struct plait_collective *collective,
                             struct plait_error **error);

/**
 * Runs a PLAIT_BARRIER.
 */
plait_status plait_group_barrier(const struct plait_group *group, struct plait_error **error);

/**
 * Runs a PLAIT_BROADCAST in place. The root's `data` is only read.
 */
plait_status plait_group_broadcast(const struct plait_group *group,
                                   void *data,
                                   size_t count,
                                   plait_datatype datatype,
                                   size_t root,
                                   struct plait_error **error);

/**
 * Runs a PLAIT_ALL_REDUCE with a built-in reduction. `input` may be `output`.
 */
plait_status plait_group_all_reduce(const struct plait_group *group,
                                    const void *input,
                                    void *output,
                                    size_t count,
                                    plait_datatype datatype,
                                    plait_reduction reduction,
                                    struct plait_error **error);

/**
 * Waits for this rank's collectives, and until all that it sent will arrive even if the process
 * exits. It is no barrier. Later collectives fail as PLAIT_CLOSED, or with the group's failure,
 * which this returns too.
 */
plait_status plait_group_close(const struct plait_group *group, struct plait_error **error);

/**
 * Gives the status with which the group has failed or closed, as far as this rank knows. So it
 * tells whether a call that failed has left the group usable.
 */
plait_status plait_group_check(const struct plait_group *group, struct plait_error **error);

/**
 * Fails the group as PLAIT_CANCELED, unless it has ended. That ends the waits of other threads and
 * of other ranks. On return the group uses no buffer any more.
 */
plait_status plait_group_abort(const struct plait_group *group, struct plait_error **error);

/**
 * Closes a group, or aborts it if collectives are still running, and frees it.
 */
void plait_group_free(struct plait_group *group);

/**
 * Starts a collective, and does not wait. It moves even while the program makes no call.
 */
plait_status plait_group_start(const struct plait_group *group,
                               const struct plait_collective *collective,
                               struct plait_request **request,
                               struct plait_error **error);

/**
 * Checks and plans a collective for plait_request_start. It involves no other rank, and does not
 * touch the buffers.
 */
plait_status plait_group_prepare(const struct plait_group *group,
                                 const struct plait_collective *collective,
                                 struct plait_request **request,
                                 struct plait_error **error);

/**
 * Starts a request as its group's next collective. A wait must have seen the end of its last run.
 */
plait_status plait_request_start(const struct plait_request *request, struct plait_error **error);

/**
 * Waits for up to `wait_ns`, of which zero only tests. It gives PLAIT_PENDING if the collective
 * goes on, and else the outcome of its last start: PLAIT_OK if there was none.
 */
plait_status plait_request_wait(const struct plait_request *request,
                                uint64_t wait_ns,
                                struct plait_error **error);

/**
 * Frees a request. If it is running, this first waits for its end, so the buffers can be freed
 * next. To end it at once, abort its group.
 */
void plait_request_free(struct plait_request *request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PLAIT_H */
