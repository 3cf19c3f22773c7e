#include "fleet/ledger.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/array.h"

#define NUMBER_DIGITS_MAX 18

static char *copy_of(const char *text)
{
    return must_exist(strdup(text));
}

struct peer *ledger_find_peer(const struct ledger *ledger, const char *name)
{
    struct peer *peer;

    HASH_FIND_STR(ledger->peers, name, peer);
    return peer;
}

struct fleet_order *ledger_find_order(const struct ledger *ledger, const char *target)
{
    struct fleet_order *order;

    HASH_FIND_STR(ledger->orders, target, order);
    return order;
}

static struct account *find_account(const struct ledger *ledger, const char *name)
{
    struct account *account;

    HASH_FIND_STR(ledger->accounts, name, account);
    return account;
}

struct claim *account_claim(const struct account *account, const struct peer *peer)
{
    for (size_t i = 0; i < account->claim_count; i++)
        if (account->claims[i].peer == peer)
            return &account->claims[i];
    return NULL;
}

struct account *ledger_account(struct ledger *ledger, const char *name)
{
    struct account *account = find_account(ledger, name);

    if (account)
        return account;
    account = must_calloc(1, sizeof(*account));
    account->name = copy_of(name);
    account->own.room = account->own.lowest = account->own.highest = UNLIMITED;
    HASH_ADD_KEYPTR(hh, ledger->accounts, account->name, strlen(name), account);
    return account;
}

/* NULL if there are too many. */
static struct peer *peer_named(struct ledger *ledger, const char *name)
{
    struct peer *peer = ledger_find_peer(ledger, name);

    if (peer || HASH_COUNT(ledger->peers) == LEDGER_PEERS_MAX)
        return peer;
    peer = must_calloc(1, sizeof(*peer));
    peer->name = copy_of(name);
    HASH_ADD_KEYPTR(hh, ledger->peers, peer->name, strlen(name), peer);
    return peer;
}

void ledger_init(struct ledger *ledger, const char *self)
{
    *ledger = (struct ledger){};
    ledger->self = peer_named(ledger, self);
}

static void free_order(struct fleet_order *order)
{
    free(order->target);
    free(order->value);
    free(order);
}

void ledger_clear(struct ledger *ledger)
{
    struct fleet_order *order = ledger->orders;

    HASH_CLEAR(hh, ledger->orders);
    for (struct fleet_order *next; order; order = next) {
        next = order->hh.next;
        free_order(order);
    }
    for (struct account *account = ledger->accounts; account; account = account->hh.next)
        account->claim_count = 0;
    for (struct peer *peer = ledger->peers; peer; peer = peer->hh.next) {
        free(peer->token);
        peer->token = NULL;
        peer->revision = peer->called = peer->claims = 0;
        peer->alive = false;
    }
    free(ledger->history);
    ledger->history = NULL;
    ledger->revision = ledger->grown = ledger->history_revision = 0;
    ledger->claim_count = ledger->called = 0;
    ledger->upset = ledger->members_changed = true;
}

static void prune_accounts(struct ledger *ledger, bool all)
{
    struct account *unused = NULL;

    for (struct account *account = ledger->accounts, *next; ledger->accounts && account;
         account = next) {
        next = account->hh.next;
        if (!all && (account->claim_count || account->own.present || account->own.held))
            continue;
        HASH_DEL(ledger->accounts, account);
        account->hh.next = unused;
        unused = account;
    }
    for (struct account *next; unused; unused = next) {
        next = unused->hh.next;
        free(unused->own.target);
        free(unused->claims);
        free(unused->name);
        free(unused);
    }
}

static void prune_peers(struct ledger *ledger)
{
    struct peer *unused = NULL;

    for (struct peer *peer = ledger->peers, *next; ledger->peers && peer; peer = next) {
        next = peer->hh.next;
        if (peer == ledger->self || peer->token || peer->alive || peer->claims)
            continue;
        HASH_DEL(ledger->peers, peer);
        peer->hh.next = unused;
        unused = peer;
    }
    for (struct peer *next; unused; unused = next) {
        next = unused->hh.next;
        free(unused->name);
        free(unused);
    }
}

void ledger_prune(struct ledger *ledger)
{
    prune_accounts(ledger, false);
    prune_peers(ledger);
}

void ledger_free(struct ledger *ledger)
{
    ledger_clear(ledger);
    prune_accounts(ledger, true);
    ledger->self = NULL;
    prune_peers(ledger);
}

char *claim_text(const struct claim *claim)
{
    return must_format("share=%u used=%u want=%u limit=%u turn=%" PRIu64 " retired=%d",
                       claim->share, claim->used, claim->want, claim->limit, claim->turn,
                       claim->retired);
}

/* What follows `start`, or NULL. */
static const char *after(const char *text, const char *start)
{
    return text && strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Moves `*text` on, or makes it NULL. */
static uint64_t read_number(const char **text, const char *label, uint64_t most)
{
    const char *digits = after(*text, label);
    size_t length = digits ? strspn(digits, "0123456789") : 0;
    uint64_t number = length ? strtoull(digits, NULL, 10) : 0;

    *text = length && length <= NUMBER_DIGITS_MAX && number <= most ? digits + length : NULL;
    return number;
}

static struct claim read_claim(const char *text)
{
    struct claim claim = {};

    claim.share = (uint32_t)read_number(&text, "share=", UNLIMITED);
    claim.used = (uint32_t)read_number(&text, " used=", UNLIMITED);
    claim.want = (uint32_t)read_number(&text, " want=", UNLIMITED);
    claim.limit = (uint32_t)read_number(&text, " limit=", UNLIMITED);
    claim.turn = read_number(&text, " turn=", INT64_MAX);
    claim.retired = read_number(&text, " retired=", 1);
    return text && !*text ? claim : (struct claim){.limit = UNLIMITED, .corrupt = true};
}

/* So that it is safe to show. */
static bool is_plain(const char *text, size_t length, char lowest)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] < lowest || text[i] > '~')
            return false;
    return length && length <= LEDGER_TEXT_MAX;
}

static bool is_name(const char *text)
{
    return text && is_plain(text, strlen(text), '!');
}

static void remove_claim(struct ledger *ledger, struct account *account, struct peer *peer)
{
    struct claim *claim = account ? account_claim(account, peer) : NULL;

    if (!claim)
        return;
    claim->peer->claims--;
    ledger->claim_count--;
    *claim = account->claims[--account->claim_count];
    account->settled = false;
}

static int apply_call(struct ledger *ledger, struct peer *peer, int64_t revision)
{
    if (!peer)
        return -E2BIG;

    int change = (revision != 0) - (peer->called != 0);

    peer->called = revision;
    peer->claims += change;
    ledger->called += change;
    ledger->upset = ledger->members_changed = true;
    return 0;
}

static int apply_claim(struct ledger *ledger, const char *names, const char *value,
                       int64_t revision)
{
    size_t length = strcspn(names, " ");
    const char *limit = after(names + length, " ");
    char member[LEDGER_TEXT_MAX + 1] = {};

    if (!is_plain(names, length, '!') || !is_name(limit))
        return 0;
    memcpy(member, names, length);
    if (strcmp(limit, ROLL_CALL) == 0)
        return apply_call(ledger, peer_named(ledger, member), value ? revision : 0);
    if (!value) {
        remove_claim(ledger, find_account(ledger, limit), ledger_find_peer(ledger, member));
        return 0;
    }

    struct peer *peer = peer_named(ledger, member);
    struct account *account = ledger_account(ledger, limit);
    struct claim *claim = account_claim(account, peer);

    if (!peer || (!claim && ledger->claim_count == LEDGER_CLAIMS_MAX))
        return -E2BIG;
    if (!claim) {
        claim = &APPEND(account->claims, account->claim_count);
        peer->claims++;
        ledger->claim_count++;
    }
    *claim = read_claim(value);
    claim->peer = peer;
    claim->revision = revision;
    account->settled = false;
    return 0;
}

static char *plain_copy(const char *value)
{
    return copy_of(is_plain(value, strlen(value), ' ') ? value : "?");
}

static int apply_member(struct ledger *ledger, struct peer *peer, const char *value,
                        int64_t revision)
{
    if (!peer)
        return -E2BIG;
    ledger->members_changed |= !peer->token != !value;
    free(peer->token);
    peer->token = value ? plain_copy(value) : NULL;
    peer->revision = value ? revision : 0;
    return 0;
}

static int apply_alive(struct ledger *ledger, struct peer *peer, bool alive)
{
    if (!peer)
        return -E2BIG;
    ledger->upset |= peer->alive != alive;
    peer->alive = alive;
    return 0;
}

static void apply_order(struct ledger *ledger, const char *target, const char *value,
                        int64_t revision)
{
    struct fleet_order *order = ledger_find_order(ledger, target);

    if (order) {
        HASH_DEL(ledger->orders, order);
        free_order(order);
    }
    ledger->upset = true;
    if (!value || HASH_COUNT(ledger->orders) == LEDGER_ORDERS_MAX)
        return;
    order = must_calloc(1, sizeof(*order));
    *order = (struct fleet_order){
        .target = copy_of(target), .value = plain_copy(value), .revision = revision};
    HASH_ADD_KEYPTR(hh, ledger->orders, order->target, strlen(target), order);
}

static void apply_history(struct ledger *ledger, const char *value, int64_t revision)
{
    free(ledger->history);
    ledger->history = value ? plain_copy(value) : NULL;
    ledger->history_revision = value ? revision : 0;
}

int ledger_apply(struct ledger *ledger, const char *key, const char *value, int64_t revision)
{
    const char *claim = after(key, "claim/");
    const char *member = after(key, "member/");
    const char *alive = after(key, "alive/");
    const char *order = after(key, "order/");

    ledger->revision = MAX(ledger->revision, revision);
    if (claim)
        return apply_claim(ledger, claim, value, revision);
    if (is_name(member))
        return apply_member(ledger, peer_named(ledger, member), value, revision);
    if (is_name(alive))
        return apply_alive(ledger, peer_named(ledger, alive), value);
    if (is_name(order))
        apply_order(ledger, order, value, revision);
    else if (strcmp(key, KEY_GROWN) == 0)
        ledger->grown = value ? revision : 0;
    else if (strcmp(key, KEY_HISTORY) == 0)
        apply_history(ledger, value, revision);
    return 0;
}
