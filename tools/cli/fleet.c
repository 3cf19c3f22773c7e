#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/memory.h"
#include "cli.h"
#include "client.h"
#include "config/arguments.h"
#include "config/text.h"
#include "fleet/member.h"
#include "layout.h"

/* A failover script may well run before the lost member's lease has ended. */
#define FORGET_TIMEOUT_MS (2 * MEMBER_LEASE_MS)
#define FORGET_PAUSE_US 100000

static int forget(const struct call *call)
{
    json_auto_t *request = request_make("forget", "member", call->operands[1], NULL);
    struct query query = {.instance = &call->instance, .request = request, .once_only = true};
    uint64_t deadline = clock_now() + FORGET_TIMEOUT_MS;

    for (;;) {
        json_auto_t *reply = NULL;
        char *fault = ask(&query, &reply);

        if (!fault)
            return EXIT_SUCCESS;
        if (!field_is_true(reply, "alive") || clock_now() >= deadline)
            return cli_fail(fault);
        free(fault);
        usleep(FORGET_PAUSE_US);
    }
}

static void print_members(const json_t *members, const char *state)
{
    struct paragraph line = labelled(state);

    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);

        if (field_equals(member, "state", state))
            paragraph_add(&line, "%s", field_text(member, "name").text);
    }
    paragraph_end(&line);
}

static void print_awaited(const json_t *awaited)
{
    struct paragraph line = labelled("awaited");

    for (size_t i = 0; i < json_array_size(awaited); i++) {
        AUTO_FREE char *name = text_ascii(json_string_value(json_array_get(awaited, i)) ?: "?");

        paragraph_add(&line, "%s", name);
    }
    paragraph_end(&line);
    if (json_array_size(awaited))
        print_remark("note", "etcd has lost data, so no share grows until each of "
                             "these has reported or is forgotten");
}

static bool is_silent(const json_t *members, const json_t *share)
{
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);

        if (json_equal(json_object_get(member, "name"), json_object_get(share, "member")))
            return field_equals(member, "state", "silent");
    }
    return true;
}

static void print_share(const json_t *fleet, const json_t *limit, const json_t *share)
{
    printf("  %9s %7s %7s  %s", field_text(share, "share").text, field_text(share, "used").text,
           field_text(share, "wanted").text, field_text(share, "member").text);
    if (is_silent(json_object_get(fleet, "members"), share))
        printf(", silent");
    if (field_is_true(share, "corrupt"))
        printf(", with a claim that cannot be read");
    else if (field_is_true(limit, "disputed"))
        printf(", whose limit is %s", field_text(share, "limit").text);
    putchar('\n');
}

static void print_limit(const json_t *fleet, const json_t *limit)
{
    const json_t *shares = json_object_get(limit, "shares");
    const char *name = json_string_value(json_object_get(limit, "name")) ?: "";
    bool is_total = strchr(name, '/') == strrchr(name, '/');
    struct paragraph line = labelled("slots");

    if (field_equals(limit, "limit", "unlimited"))
        return;
    printf("\n%s: %s %s\n",
           field_text(limit, json_is_string(json_object_get(limit, "target")) ? "target" : "name")
               .text,
           is_total ? "TotalMultiMax" : "MultiMax", field_text(limit, "limit").text);
    add_figure(&line, "used", limit, "used");
    add_unless_zero(&line, "with no member", limit, "free");
    add_unless_zero(&line, "stranded", limit, "stranded");
    paragraph_end(&line);
    if (field_is_true(limit, "disputed"))
        print_remark("note", "the members disagree, and use the lowest");
    printf("  %9s %7s %7s  %s\n", "SHARE", "USED", "WANTED", "MEMBER");
    for (size_t i = 0; i < json_array_size(shares); i++)
        print_share(fleet, limit, json_array_get(shares, i));
}

static void print_for_people(const json_t *fleet)
{
    const json_t *limits = json_object_get(fleet, "limits");

    printf("Fleet %s, from %s\n", field_text(fleet, "fleet").text,
           field_text(fleet, "member").text);
    if (field_equals(fleet, "state", "offline"))
        print_remark("etcd", "out of reach, so what follows is as last seen: %s",
                     field_text(fleet, "etcd_error").text);
    else
        print_remark("etcd", "%s", field_text(fleet, "etcd").text);
    if (field_equals(fleet, "state", "name_taken"))
        print_remark("state", "another daemon has this name, so this one has no share");
    print_members(json_object_get(fleet, "members"), "live");
    print_members(json_object_get(fleet, "members"), "silent");
    print_awaited(json_object_get(fleet, "awaited"));
    for (size_t i = 0; i < json_array_size(limits); i++)
        print_limit(fleet, json_array_get(limits, i));
}

int run_fleet(const struct call *call)
{
    bool forgets = call->operand_count && strcmp(call->operands[0], "forget") == 0;

    if (forgets != (call->operand_count == 2) || (forgets && call->given[OPTION_JSON]))
        return arguments_misuse("penstock", must_format("usage: penstock fleet [SERVICE] [--json], "
                                                        "or penstock fleet forget MEMBER"));
    if (forgets)
        return forget(call);

    json_t *fleet =
        ask_daemon(&call->instance, request_make("fleet", "service", call->operands[0], NULL));

    if (fleet && call->given[OPTION_JSON])
        print_json(fleet, JSON_INDENT(2));
    else if (fleet)
        print_for_people(fleet);
    return exit_status_of(fleet);
}
