#include "base/parcel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/memory.h"

/* The kernel takes at most 253 in one message. */
#define DESCRIPTORS_PER_MESSAGE 250

struct envelope {
    uint32_t descriptors_left; /* these included */
    struct iovec part;
    struct msghdr message;
    alignas(struct cmsghdr) char control[CMSG_SPACE(DESCRIPTORS_PER_MESSAGE * sizeof(int))];
};

int parcel_open(struct parcel *parcel)
{
    int fd = memfd_create("penstock", MFD_CLOEXEC);

    *parcel = (struct parcel){.records = fd < 0 ? NULL : fdopen(fd, "w+")};
    if (!parcel->records)
        return -errno;
    parcel_put_descriptor(parcel, fd);
    return 0;
}

void parcel_close(struct parcel *parcel)
{
    if (parcel->records)
        fclose(parcel->records);
    free(parcel->descriptors);
    *parcel = (struct parcel){};
}

void parcel_put(struct parcel *parcel, const void *record, size_t size)
{
    uint32_t stated = (uint32_t)size;

    parcel->damaged |= fwrite_unlocked(&stated, sizeof(stated), 1, parcel->records) != 1 ||
                       fwrite_unlocked(record, 1, size, parcel->records) != size;
}

void parcel_get(struct parcel *parcel, void *record, size_t size)
{
    uint32_t stated = 0;

    memset(record, 0, size);
    parcel->damaged |= fread_unlocked(&stated, sizeof(stated), 1, parcel->records) != 1;
    size = MIN(size, stated);
    parcel->damaged |= fread_unlocked(record, 1, size, parcel->records) != size ||
                       (stated > size && fseek(parcel->records, (long)(stated - size), SEEK_CUR));
}

uint32_t parcel_put_descriptor(struct parcel *parcel, int fd)
{
    uint32_t count = parcel->descriptor_count;

    if (fd < 0)
        return PARCEL_NO_DESCRIPTOR;
    if (powerof2(count))
        parcel->descriptors = must_resize(parcel->descriptors, count * 2 + 1, sizeof(fd));
    parcel->descriptors[count] = fd;
    return parcel->descriptor_count++;
}

int parcel_get_descriptor(struct parcel *parcel, uint32_t number)
{
    parcel->damaged |= number != PARCEL_NO_DESCRIPTOR && number >= parcel->descriptor_count;
    return number < parcel->descriptor_count ? parcel->descriptors[number] : -1;
}

static void envelope_init(struct envelope *envelope, size_t descriptors)
{
    *envelope =
        (struct envelope){.part = {&envelope->descriptors_left, sizeof(envelope->descriptors_left)},
                          .message = {.msg_iov = &envelope->part,
                                      .msg_iovlen = 1,
                                      .msg_control = envelope->control,
                                      .msg_controllen = CMSG_SPACE(descriptors * sizeof(int))}};
}

int parcel_send(struct parcel *parcel, int socket)
{
    if (parcel->damaged || fseek(parcel->records, 0, SEEK_SET))
        return -ENOSPC;
    for (size_t sent = 0; sent < parcel->descriptor_count; sent += DESCRIPTORS_PER_MESSAGE) {
        size_t count = MIN(parcel->descriptor_count - sent, DESCRIPTORS_PER_MESSAGE);
        struct envelope envelope;

        envelope_init(&envelope, count);
        envelope.descriptors_left = parcel->descriptor_count - sent;

        struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

        rights->cmsg_len = CMSG_LEN(count * sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), parcel->descriptors + sent, count * sizeof(int));
        if (TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.message, MSG_NOSIGNAL)) < 0)
            return -errno;
    }
    return 0;
}

int parcel_receive(struct parcel *parcel, int socket)
{
    struct envelope envelope;

    *parcel = (struct parcel){};
    do {
        envelope_init(&envelope, DESCRIPTORS_PER_MESSAGE);
        if (TEMP_FAILURE_RETRY(recvmsg(socket, &envelope.message, MSG_CMSG_CLOEXEC)) < 0)
            return -errno;
        if (envelope.message.msg_flags & MSG_CTRUNC)
            return -EMFILE;

        const struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

        if (!rights || rights->cmsg_type != SCM_RIGHTS)
            return -ECONNRESET;
        for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
            int fd;

            memcpy(&fd, CMSG_DATA(rights) + at, sizeof(fd));
            parcel_put_descriptor(parcel, fd);
        }
    } while (envelope.descriptors_left > DESCRIPTORS_PER_MESSAGE);
    parcel->records = parcel->descriptors ? fdopen(parcel->descriptors[0], "r") : NULL;
    return parcel->records ? 0 : -ENOMEM;
}
