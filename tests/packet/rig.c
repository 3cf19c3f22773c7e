#include "rig.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <net/ethernet.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/pins.h"

#define FLOWS_MAX 64

struct rig rig;
static struct instance instance;
static struct ring_buffer *ring;

static int on_report(void *, void *data, size_t size)
{
    assert_int_equal(size, sizeof(rig.last_report));
    memcpy(&rig.last_report, data, size);
    assert_true(rig.last_report.kind < ARRAY_SIZE(rig.reports));
    rig.reports[rig.last_report.kind]++;
    return 0;
}

void rig_read_reports(void)
{
    assert_true(ring_buffer__consume(ring) >= 0);
}

int rig_load(void **)
{
    if (access("/run/isolated", F_OK))
        fail_msg("run this as: tests/e2e/isolate PROGRAM");
    assert_null(instance_init(&instance, "packets"));
    assert_int_equal(
        programs_load(&rig.programs, &instance, (struct table_sizes){FLOWS_MAX, FLOWS_MAX}, false),
        0);
    rig.service = &rig.programs.services[SERVICE];
    ring = ring_buffer__new(rig.programs.map.reports, on_report, NULL, NULL);
    assert_non_null(ring);
    return 0;
}

int rig_unload(void **)
{
    ring_buffer__free(ring);
    programs_close(&rig.programs);
    return pins_remove(&instance);
}

static void delete_entry(void *fd, const void *key, const void *)
{
    bpf_map_delete_elem(*(int *)fd, key);
}

int rig_reset_ipv4(void **)
{
    int maps[] = {rig.programs.map.flows, rig.programs.map.returns, rig.programs.map.sessions,
                  rig.programs.map.session_returns, rig.programs.map.clients};
    const struct places empty = {.max_connection = UNLIMITED};

    for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
        assert_int_equal(map_walk(maps[i], delete_entry, &maps[i]), 0);
    rig_read_reports();
    memset(rig.reports, 0, sizeof(rig.reports));
    rig.programs.conductor->places = empty;
    rig.programs.ports->of[LISTEN_PORT] = PORT_LISTEN | PORT_LISTEN_UDP;
    *rig.service = (struct service_state){
        .places = empty, .max_per_client = UNLIMITED, .relay_reason = NO_RELAY_REASON};
    rig.device = HOP_ETHERNET;
    rig.ipv6 = false;
    return 0;
}

int rig_reset_ipv6(void **state)
{
    rig_reset_ipv4(state);
    rig.ipv6 = true;
    return 0;
}

static int run_on(enum hop_kind device, struct datagram *datagram, const struct __sk_buff *context)
{
    struct ether_header link = {.ether_type = htons(datagram->ipv6 ? ETH_P_IPV6 : ETH_P_IP)};
    size_t link_size = device == HOP_RAW_IP ? 0 : sizeof(link);
    uint8_t in[sizeof(link) + TEST_PACKET_MAX];
    uint8_t out[sizeof(in)];
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = in, .data_size_in = link_size + datagram->size,
                .data_out = out, .data_size_out = sizeof(out), .ctx_in = context,
                .ctx_size_in = sizeof(*context));

    memcpy(in, &link, link_size);
    memcpy(in + link_size, datagram->bytes, datagram->size);

    int error = bpf_prog_test_run_opts(rig.programs.program.forward[device], &run);

    if (error == -EINVAL && run.data_size_in < sizeof(link) + 40)
        return NOT_RUN;
    assert_int_equal(error, 0);
    /* A packet for an Ethernet device gains that header. */
    if (run.retval == TC_ACT_REDIRECT)
        link_size = sizeof(link);
    assert_int_equal(run.data_size_out, link_size + datagram->size);
    memcpy(datagram->bytes, out + link_size, datagram->size);
    rig_read_reports();
    return (int)run.retval;
}

int rig_run(struct datagram *datagram)
{
    return run_on(rig.device, datagram, &(struct __sk_buff){});
}

int rig_inject(struct datagram *datagram, enum injection injection)
{
    return run_on(HOP_LOCAL, datagram,
                  &(struct __sk_buff){.priority = rig.programs.conductor->cookie,
                                      .mark = injection << INJECTION_SHIFT});
}

static void count_entry(void *count, const void *, const void *)
{
    ++*(unsigned *)count;
}

unsigned map_size(int fd)
{
    unsigned count = 0;

    assert_int_equal(map_walk(fd, count_entry, &count), 0);
    return count;
}

void assert_places(unsigned open, unsigned forwarded)
{
    assert_int_equal(rig.service->places.count.open, open);
    assert_int_equal(rig.service->places.count.forwarded, forwarded);
    assert_int_equal(rig.programs.conductor->places.count.open, open);
    assert_int_equal(rig.programs.conductor->places.count.forwarded, forwarded);
}

/* A checksum of 0xffff may also be written 0. */
void assert_same_datagram(const struct datagram *seen, const struct datagram *expected)
{
    assert_int_equal(seen->size, expected->size);
    for (size_t at = 0; at < seen->size; at += 2) {
        size_t size = at + 1 < seen->size ? 2 : 1;

        if (internet_sum(seen->bytes + at, size) != internet_sum(expected->bytes + at, size))
            assert_memory_equal(seen->bytes, expected->bytes, seen->size);
    }
}

void assert_ignored(struct datagram datagram)
{
    const struct datagram before = datagram;
    int verdict = rig_run(&datagram);

    if (verdict != NOT_RUN)
        assert_int_equal(verdict, TC_ACT_UNSPEC);
    assert_memory_equal(datagram.bytes, before.bytes, before.size);
}

void assert_becomes(struct datagram datagram, struct datagram expected)
{
    assert_int_equal(rig_run(&datagram), TC_ACT_REDIRECT);
    assert_same_datagram(&datagram, &expected);
}
