/* The real programs and maps, with the test in the daemon's place. */
#pragma once

#include <linux/pkt_cls.h>
#include <setjmp.h>
#include <stdarg.h>

#include "datagram.h"
#include "datapath/programs.h"

#include <cmocka.h>

#define LISTEN_PORT 80
#define SERVICE 3

/* The kernel will not run a program on a frame that is too short for its IP header. */
#define NOT_RUN (-100)

struct rig {
    struct programs programs;
    struct service_state *service;
    enum hop_kind device; /* chooses among the three tc programs */
    bool ipv6;
    unsigned reports[REPORT_HALF_CLOSED + 1];
    struct report last_report;
};

extern struct rig rig;

/* cmocka's fixtures: the first two for a group, the others for a test. */
int rig_load(void **state);
int rig_unload(void **state);
int rig_reset_ipv4(void **state);
int rig_reset_ipv6(void **state);

#define IN_FAMILY(test, family)                                                                    \
    ((struct CMUnitTest){                                                                          \
        .name = #test "_" #family, .test_func = (test), .setup_func = rig_reset_##family})
#define IN_BOTH_FAMILIES(test) IN_FAMILY(test, ipv4), IN_FAMILY(test, ipv6)

/* Runs the tc program, and leaves in `datagram` what comes out. Returns the verdict. */
int rig_run(struct datagram *datagram);
/* The same for a packet that the daemon has injected. */
int rig_inject(struct datagram *datagram, enum injection injection);
void rig_read_reports(void);
unsigned map_size(int fd);

void assert_places(unsigned open, unsigned forwarded);
void assert_same_datagram(const struct datagram *seen, const struct datagram *expected);
/* The packet is left to the host, unchanged. */
void assert_ignored(struct datagram datagram);
void assert_becomes(struct datagram datagram, struct datagram expected);
