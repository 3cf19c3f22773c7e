/* Moves one direction of a stream between two sockets. It holds memory only while blocked. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define PUMP_BUFFER_SIZE 65536
#define PUMP_SPARE_PIPES 4

/* A socket, and its readiness as edge-triggered events have reported it. */
struct pump_end {
    _Atomic uint64_t bytes; /* read from it */
    int fd;
    uint32_t read_turn; /* the turn of the last read */
    bool urgent_known;  /* `urgent` is known for the next byte */
    bool readable;
    bool writable;
    bool hung_up; /* a FIN or a reset waits behind the data */
    bool urgent;  /* reads stop short at urgent marks */
    bool got_fin; /* the stream from it ended cleanly */
    bool broken;  /* reset or timed out; what it sent before can still be read */
    bool drained; /* nothing more will come */
    bool shut;    /* we have sent our FIN */
};

struct pump_pipe {
    int out;
    int in;
};

struct pump {
    char *pending; /* bytes that the destination would not take, unless they are in the pipe */
    uint32_t offset;
    uint32_t size;
    struct pump_pipe pipe;
    bool has_pipe;
    bool urgent; /* the one pending byte is urgent data */
    bool bulk;   /* the last read filled the buffer, so splicing will pay */
};

/* What all the pumps of a thread share. */
struct pump_supplies {
    struct pump_pipe spare[PUMP_SPARE_PIPES];
    unsigned spare_count;
    uint32_t turn;           /* counts the thread's waits for events */
    atomic_uint *pipes_left; /* that all threads together may still open */
    char buffer[PUMP_BUFFER_SIZE];
};

/* Returns true if it stopped only to give other connections a turn. */
bool pump_run(struct pump *pump, struct pump_end *from, struct pump_end *to,
              struct pump_supplies *supplies);
/* Reads and drops up to `most` bytes. */
void pump_absorb(struct pump_end *from, uint64_t most, struct pump_supplies *supplies);
/* Moves the bytes in its pipe into memory. */
void pump_empty_pipe(struct pump *pump, struct pump_supplies *supplies);
void pump_discard(struct pump *pump, struct pump_supplies *supplies);
void pump_supplies_free(struct pump_supplies *supplies);

/* Takes epoll's bits. Returns the socket's error, if they announce one. */
int pump_end_note_events(struct pump_end *end, uint32_t events,
                         const struct pump_supplies *supplies);
/* Records why a socket failed. */
void pump_end_break(struct pump_end *end, int error);
