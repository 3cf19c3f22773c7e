/*
 * Records and descriptors on their way to another process. Each record carries its size, and a
 * reader takes missing fields as zero, so a later version may append fields to any of them.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#define HANDOVER_NO_DESCRIPTOR UINT32_MAX

struct handover {
    FILE *records; /* in a memory file */
    int *descriptors;
    uint32_t descriptor_count;
    bool damaged; /* a read or a write has failed */
};

int handover_open(struct handover *stream);
/* Leaves the descriptors open. */
void handover_close(struct handover *stream);

void handover_put(struct handover *stream, const void *record, size_t size);
void handover_get(struct handover *stream, void *record, size_t size);
/* A record refers to a descriptor by the number that the first of these returns. -1 is none. */
uint32_t handover_put_descriptor(struct handover *stream, int fd);
int handover_get_descriptor(struct handover *stream, uint32_t number);

/* Over a SOCK_SEQPACKET socket. */
int handover_send(struct handover *stream, int socket);
int handover_receive(struct handover *stream, int socket);
