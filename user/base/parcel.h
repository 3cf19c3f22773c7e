/*
 * Records and descriptors on their way to another process. Each record carries its size, and a
 * reader takes missing fields as zero, so a later version may append fields to any of them.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#define PARCEL_NO_DESCRIPTOR UINT32_MAX

struct parcel {
    FILE *records; /* in a memory file */
    int *descriptors;
    uint32_t descriptor_count;
    bool damaged; /* a read or a write has failed */
};

int parcel_open(struct parcel *parcel);
/* Leaves the descriptors open. */
void parcel_close(struct parcel *parcel);

void parcel_put(struct parcel *parcel, const void *record, size_t size);
void parcel_get(struct parcel *parcel, void *record, size_t size);
/* A record refers to a descriptor by the number that the first of these returns. -1 is none. */
uint32_t parcel_put_descriptor(struct parcel *parcel, int fd);
int parcel_get_descriptor(struct parcel *parcel, uint32_t number);

/* Over a SOCK_SEQPACKET socket. */
int parcel_send(struct parcel *parcel, int socket);
int parcel_receive(struct parcel *parcel, int socket);
