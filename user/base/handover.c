#include "base/handover.h"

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

int handover_open(struct handover *stream)
{
    int fd = memfd_create("penstock", MFD_CLOEXEC);

    *stream = (struct handover){.records = fd < 0 ? NULL : fdopen(fd, "w+")};
    if (!stream->records)
        return -errno;
    handover_put_descriptor(stream, fd);
    return 0;
}

void handover_close(struct handover *stream)
{
    if (stream->records)
        fclose(stream->records);
    free(stream->descriptors);
    *stream = (struct handover){};
}

void handover_put(struct handover *stream, const void *record, size_t size)
{
    uint32_t stated = (uint32_t)size;

    stream->damaged |= fwrite_unlocked(&stated, sizeof(stated), 1, stream->records) != 1 ||
                       fwrite_unlocked(record, 1, size, stream->records) != size;
}

void handover_get(struct handover *stream, void *record, size_t size)
{
    uint32_t stated = 0;

    memset(record, 0, size);
    stream->damaged |= fread_unlocked(&stated, sizeof(stated), 1, stream->records) != 1;
    size = MIN(size, stated);
    stream->damaged |= fread_unlocked(record, 1, size, stream->records) != size ||
                       (stated > size && fseek(stream->records, (long)(stated - size), SEEK_CUR));
}

uint32_t handover_put_descriptor(struct handover *stream, int fd)
{
    uint32_t count = stream->descriptor_count;

    if (fd < 0)
        return HANDOVER_NO_DESCRIPTOR;
    if (powerof2(count))
        stream->descriptors = must_resize(stream->descriptors, count * 2 + 1, sizeof(fd));
    stream->descriptors[count] = fd;
    return stream->descriptor_count++;
}

int handover_get_descriptor(struct handover *stream, uint32_t number)
{
    stream->damaged |= number != HANDOVER_NO_DESCRIPTOR && number >= stream->descriptor_count;
    return number < stream->descriptor_count ? stream->descriptors[number] : -1;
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

int handover_send(struct handover *stream, int socket)
{
    if (stream->damaged || fseek(stream->records, 0, SEEK_SET))
        return -ENOSPC;
    for (size_t sent = 0; sent < stream->descriptor_count; sent += DESCRIPTORS_PER_MESSAGE) {
        size_t count = MIN(stream->descriptor_count - sent, DESCRIPTORS_PER_MESSAGE);
        struct envelope envelope;

        envelope_init(&envelope, count);
        envelope.descriptors_left = stream->descriptor_count - sent;

        struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

        rights->cmsg_len = CMSG_LEN(count * sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), stream->descriptors + sent, count * sizeof(int));
        if (TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.message, MSG_NOSIGNAL)) < 0)
            return -errno;
    }
    return 0;
}

int handover_receive(struct handover *stream, int socket)
{
    struct envelope envelope;

    *stream = (struct handover){};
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
            handover_put_descriptor(stream, fd);
        }
    } while (envelope.descriptors_left > DESCRIPTORS_PER_MESSAGE);
    stream->records = stream->descriptors ? fdopen(stream->descriptors[0], "r") : NULL;
    return stream->records ? 0 : -ENOMEM;
}
