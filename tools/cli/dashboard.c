#include "dashboard.h"

#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "layout.h"
#include "screen.h"

#define NO_LIMIT (-1)
#define TIGHT_SHARE 0.8

#define INDENT 3
#define LABEL_WIDTH_MIN 10
#define BAR_WIDTH_MIN 8
#define BAR_WIDTH_MAX 60
#define FIGURE_WIDTH 13
#define RATE_WIDTH 7
#define WIDE_SCREEN 110
#define NOTES_WIDTH ((int)sizeof("director 999k/s unresolved"))
#define ADDRESS_WIDTH ((int)sizeof("255.255.255.255:65535"))

struct board {
    const json_t *status;
    double seconds;
    int label_width;
    int bar_width;
    bool wide;
};

/* A service or a backend, now and at the start of the interval. */
struct pair {
    json_t *now;
    json_t *then; /* NULL for one that is new */
};

static const char *const backend_kinds[] = {"directors", "sorters"};

static struct pair pair_at(const json_t *now, const json_t *then, size_t index)
{
    struct pair pair = {.now = json_array_get(now, index)};
    const json_t *name = json_object_get(pair.now, "name");
    size_t count = json_array_size(then);

    for (size_t i = 0; i < count && !pair.then; i++) {
        json_t *candidate = json_array_get(then, (index + i) % count);

        if (json_equal(name, json_object_get(candidate, "name")))
            pair.then = candidate;
    }
    return pair;
}

static struct pair pair_field(struct pair pair, const char *name)
{
    return (struct pair){json_object_get(pair.now, name), json_object_get(pair.then, name)};
}

static json_int_t growth(const json_t *now, const json_t *then)
{
    return then ? MAX(json_integer_value(now) - json_integer_value(then), 0) : 0;
}

static double rate_of(const struct board *board, struct pair pair, const char *name)
{
    struct pair total = pair_field(pair, name);

    return board->seconds > 0 ? (double)growth(total.now, total.then) / board->seconds : 0;
}

static json_int_t limit_of(const json_t *object, const char *name)
{
    const json_t *limit = json_object_get(object, name);

    return json_is_integer(limit) ? json_integer_value(limit) : NO_LIMIT;
}

/* A name that is too long loses its middle, since backends differ at one end or the other. */
static void start_row(const struct board *board, const char *label)
{
    int surplus = (int)strlen(label) - board->label_width;
    int head = board->label_width / 2;

    screen_row();
    screen_pad_to(INDENT);
    if (surplus > 0)
        screen_print(TONE_PLAIN, "%.*s~%s", head, label, label + head + surplus + 1);
    else
        screen_print(TONE_PLAIN, "%s", label);
    screen_pad_to(INDENT + board->label_width + 1);
}

static void draw_gauge(const struct board *board, const char *label, json_int_t used,
                       json_int_t limit, const char *note)
{
    double share = limit > 0 ? (double)used / (double)limit : limit == 0 && used > 0;
    enum tone tone = share >= 1 ? TONE_BAD : share >= TIGHT_SHARE ? TONE_TIGHT : TONE_GOOD;
    int end = INDENT + board->label_width + 1 + board->bar_width;

    start_row(board, label);
    if (limit == NO_LIMIT)
        screen_print(TONE_FAINT, "no limit");
    else
        screen_bar(tone, board->bar_width, share);
    screen_pad_to(end);
    screen_print(share >= 1 ? TONE_BAD : TONE_STRONG, " %6lld", (long long)used);
    if (limit != NO_LIMIT)
        screen_print(
            TONE_PLAIN, "/%s",
            (limit < 100000 ? text_format("%lld", (long long)limit) : amount_text((double)limit))
                .text);
    screen_pad_to(end + FIGURE_WIDTH + 1);
    screen_print(TONE_FAINT, "%s", note);
}

/* Shown only while the pool has a limit and is not empty. */
static void draw_pool(const struct board *board, const char *protocol)
{
    const json_t *pool = json_object_get(json_object_get(board->status, "pools"), protocol);

    if (limit_of(pool, "max") != NO_LIMIT && field_number(pool, "in_use"))
        draw_gauge(board, protocol, field_number(pool, "in_use"), limit_of(pool, "max"), "Pool");
}

static void draw_conductor(const struct board *board)
{
    const json_t *status = board->status;

    screen_row();
    screen_print(TONE_STRONG, "conductor");
    screen_print(TONE_FAINT, "  mode %s", field_text(status, "current_mode").text);
    if (field_number(status, "workers_busy") > 1)
        screen_print(TONE_FAINT, "  %s workers", field_text(status, "workers_busy").text);
    if (json_object_get(status, "fleet"))
        screen_print(TONE_FAINT, "  fleet %s", field_text(status, "fleet").text);
    if (field_is_true(status, "draining"))
        screen_print(TONE_TIGHT, "  draining");
    if (!field_is_true(status, "ebpf"))
        screen_print(TONE_TIGHT, "  eBPF is off: everything goes by relay");
    draw_gauge(board, "open", field_number(status, "open"), limit_of(status, "max_connection"),
               "MaxConnection");
    draw_pool(board, "tcp");
    draw_pool(board, "udp");
    if (field_is_true(status, "ebpf"))
        draw_gauge(board, "flows", field_number(status, "flows"), limit_of(status, "max_flows"),
                   "MaxFlows");
}

static void draw_addresses(const json_t *service, const char *name, const char *note)
{
    const json_t *addresses = json_object_get(service, name);

    for (size_t i = 0; i < json_array_size(addresses); i++)
        screen_print(TONE_FAINT, "  %s%s", value_text(json_array_get(addresses, i)).text, note);
}

static void draw_heading(const json_t *service)
{
    screen_row();
    screen_print(TONE_STRONG, "%s", field_text(service, "name").text);
    if (admin_state_note(service))
        screen_print(TONE_TIGHT, "  %s", field_text(service, "state").text);
    if (field_is_true(service, "proving"))
        screen_print(TONE_BAD, "  flood defence on");
    if (field_is_true(service, "observe"))
        screen_print(TONE_TIGHT, "  observing");
    draw_addresses(service, "listen", "");
    draw_addresses(service, "sort_listen", " (sort)");
    draw_addresses(service, "guard", " (guard)");
}

/* How long the service's queue can grow before the holder's MaxConnection refuses. */
static json_int_t room_under(const json_t *holder, json_int_t waiting)
{
    json_int_t limit = limit_of(holder, "max_connection");

    return limit == NO_LIMIT ? NO_LIMIT : MAX(limit - field_number(holder, "open") + waiting, 0);
}

static void draw_queue(const struct board *board, const json_t *service)
{
    json_int_t waiting = field_number(service, "waiting");
    const struct {
        json_int_t places;
        const char *name;
    } bounds[] = {
        {limit_of(service, "max_queue"), "MaxQueue"},
        {room_under(service, waiting), "left by MaxConnection"},
        {room_under(board->status, waiting), "left by the conductor"},
    };
    size_t tightest = 0;

    for (size_t i = 1; i < ARRAY_SIZE(bounds); i++)
        if ((unsigned long long)bounds[i].places < (unsigned long long)bounds[tightest].places)
            tightest = i;
    draw_gauge(board, "queue", waiting, bounds[tightest].places, bounds[tightest].name);
}

/* One word: the most pressing thing about the backend. */
static void draw_condition(const json_t *backend)
{
    if (admin_state_note(backend))
        screen_print(TONE_TIGHT, " %-8s", field_text(backend, "state").text);
    else if (field_equals(backend, "health", "unresolved"))
        screen_print(TONE_BAD, " %-8s", "no addr");
    else if (field_equals(backend, "health", "checking"))
        screen_print(TONE_TIGHT, " %-8s", "checking");
    else if (field_equals(backend, "health", "up"))
        screen_print(TONE_PLAIN, " %-8s",
                     field_equals(backend, "lane", "relay") ? "relayed" : "up");
    else if (json_object_get(backend, "health"))
        screen_print(TONE_BAD, " %-8s", field_text(backend, "health").text);
}

static void draw_backend(const struct board *board, struct pair pair, bool sorter)
{
    const json_t *backend = pair.now;

    draw_gauge(board, field_text(backend, "name").text, field_number(backend, "running"),
               limit_of(backend, "limit"),
               text_format("%-8s", sorter ? "sorter" : role_of(backend)).text);
    if (json_object_get(backend, "served"))
        screen_print(TONE_PLAIN, " %5s/s", amount_text(rate_of(board, pair, "served")).text);
    draw_condition(backend);
    if (board->wide && json_object_get(backend, "address"))
        screen_print(TONE_FAINT, " %s", field_text(backend, "address").text);
    if (board->wide && !field_equals(backend, "health", "up") &&
        json_string_length(json_object_get(backend, "health_detail")))
        screen_print(TONE_BAD, " %s", field_text(backend, "health_detail").text);
    else if (board->wide && json_object_get(backend, "lane_reason"))
        screen_print(TONE_FAINT, " (%s)", field_text(backend, "lane_reason").text);
}

static void draw_served(const struct board *board, struct pair service)
{
    double kernel = rate_of(board, pair_field(service, "served"), "kernel");
    double relay = rate_of(board, pair_field(service, "served"), "relay");
    double abandoned = rate_of(board, service, "abandoned");
    double dropped = rate_of(board, service, "datagrams_dropped");

    start_row(board, "served");
    screen_print(TONE_STRONG, "%s/s", amount_text(kernel + relay).text);
    screen_print(TONE_PLAIN, "   kernel %s/s   relay %s/s", amount_text(kernel).text,
                 amount_text(relay).text);
    if (abandoned > 0)
        screen_print(TONE_TIGHT, "   abandoned %s/s", amount_text(abandoned).text);
    if (dropped > 0)
        screen_print(TONE_TIGHT, "   datagrams dropped %s/s", amount_text(dropped).text);
}

static json_int_t bucket_growth(struct pair counts, size_t bucket)
{
    return growth(json_array_get(counts.now, bucket), json_array_get(counts.then, bucket));
}

/* The histogram tells only the bucket, so that is what is shown. */
static struct field_text percentile(const json_t *bounds, struct pair counts, json_int_t rank)
{
    size_t last = json_array_size(bounds);
    size_t bucket = 0;

    while (bucket < last && (rank -= bucket_growth(counts, bucket)) > 0)
        bucket++;
    json_int_t bound = json_integer_value(json_array_get(bounds, MIN(bucket, last - 1)));

    return text_format("%s%s", bucket < last ? "<=" : ">", span_text(bound).text);
}

/* `name` is that of a histogram. */
static void draw_percentiles(const struct board *board, const char *label, struct pair service,
                             const char *name)
{
    static const int percents[] = {50, 90, 99};
    const json_t *bounds = json_object_get(board->status, "histogram_bounds_ms");
    struct pair counts = pair_field(pair_field(service, name), "counts");
    struct pair sum = pair_field(pair_field(service, name), "sum_ms");
    json_int_t total = 0;

    for (size_t bucket = 0; bucket < json_array_size(counts.now); bucket++)
        total += bucket_growth(counts, bucket);
    start_row(board, label);
    if (total == 0) {
        screen_print(TONE_FAINT, "-");
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(percents); i++) {
        screen_print(TONE_PLAIN, "p%d ", percents[i]);
        screen_print(TONE_STRONG, "%-9s ",
                     percentile(bounds, counts, (total * percents[i] + 99) / 100).text);
    }
    screen_print(TONE_PLAIN, "mean %s", span_text(growth(sum.now, sum.then) / total).text);
}

static void draw_refusals(const struct board *board, const char *label, struct pair counts)
{
    for (void *at = json_object_iter(counts.now); at; at = json_object_iter_next(counts.now, at)) {
        const char *reason = json_object_iter_key(at);
        double rate = rate_of(board, counts, reason);
        json_auto_t *name = json_string(reason);

        if (field_number(counts.now, reason) == 0)
            continue;
        start_row(board, label);
        label = "";
        screen_print(rate > 0 ? TONE_BAD : TONE_FAINT, "%-*s %s", RATE_WIDTH,
                     text_format("%s/s", amount_text(rate).text).text, value_text(name).text);
        screen_print(TONE_FAINT, ", %s in all", field_text(counts.now, reason).text);
    }
    if (label[0]) {
        start_row(board, label);
        screen_print(TONE_FAINT, "none");
    }
}

static void draw_guard(const struct board *board, struct pair service)
{
    draw_gauge(board, "peak", field_number(service.now, "peak"),
               limit_of(service.now, "max_connection"), "");
    if (field_is_true(service.now, "observe"))
        draw_refusals(board, "excess", pair_field(service, "would_refuse"));
    else
        draw_refusals(board, "refused", pair_field(service, "refused"));
}

static void draw_service(const struct board *board, struct pair service)
{
    screen_row();
    draw_heading(service.now);
    draw_gauge(board, "open", field_number(service.now, "open"),
               limit_of(service.now, "max_connection"), "MaxConnection");
    if (is_guard(service.now)) {
        draw_guard(board, service);
        return;
    }
    draw_queue(board, service.now);
    for (size_t kind = 0; kind < ARRAY_SIZE(backend_kinds); kind++) {
        struct pair backends = pair_field(service, backend_kinds[kind]);

        for (size_t i = 0; i < json_array_size(backends.now); i++)
            draw_backend(board, pair_at(backends.now, backends.then, i), kind > 0);
    }
    draw_served(board, service);
    draw_percentiles(board, "wait", service, "waits");
    draw_percentiles(board, "duration", service, "durations");
    draw_refusals(board, "refused", pair_field(service, "refused"));
}

static int longest_backend_name(const json_t *services)
{
    size_t longest = 0;

    for (size_t i = 0; i < json_array_size(services); i++) {
        for (size_t kind = 0; kind < ARRAY_SIZE(backend_kinds); kind++) {
            const json_t *backends =
                json_object_get(json_array_get(services, i), backend_kinds[kind]);

            for (size_t j = 0; j < json_array_size(backends); j++) {
                const json_t *name = json_object_get(json_array_get(backends, j), "name");

                longest = MAX(longest, json_string_length(name));
            }
        }
    }
    return (int)longest;
}

static struct board lay_out(const json_t *earlier, const json_t *status)
{
    int width = screen_width();
    int longest = longest_backend_name(json_object_get(status, "services"));
    struct board board = {
        .status = status,
        .seconds =
            (double)(field_number(status, "uptime_ms") - field_number(earlier, "uptime_ms")) / 1000,
        .label_width = MAX(MIN(longest, width / 5), LABEL_WIDTH_MIN),
        .wide = width >= WIDE_SCREEN,
    };
    int notes = NOTES_WIDTH + (board.wide ? ADDRESS_WIDTH : 0);
    int spare = width - INDENT - board.label_width - FIGURE_WIDTH - 2 - notes;

    board.bar_width = MAX(MIN(spare, BAR_WIDTH_MAX), BAR_WIDTH_MIN);
    return board;
}

void dashboard_draw(const json_t *earlier, const json_t *status, const char *warning)
{
    const json_t *services = json_object_get(status, "services");
    const json_t *earlier_services = json_object_get(earlier, "services");
    struct board board = lay_out(earlier, status);
    struct field_text title =
        text_format("penstock %s   pid %s   up %s", field_text(status, "instance").text,
                    field_text(status, "pid").text,
                    span_text(field_number(status, "uptime_ms") / 1000 * 1000).text);
    struct field_text corner = text_format("rates and times: last %.0fs", board.seconds);

    do {
        screen_begin(title.text, warning ? "OUT OF DATE" : corner.text);
        draw_conductor(&board);
        for (size_t i = 0; i < json_array_size(services); i++)
            draw_service(&board, pair_at(services, earlier_services, i));
    } while (!screen_end(warning));
}
