#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/address.h"
#include "base/memory.h"
#include "config/config.h"
#include "config/files.h"
#include "config/intern.h"
#include "config/report.h"
#include "config/settings.h"
#include "control/status.h"
#include "scratch.h"

/* Three lines, and then four, of a file that is fine. */
#define HEAD "Service s\nListen :80\nMultiMax 1\n"
#define BASE HEAD "Director a 10.0.0.1:80\n"

#define config_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, leave)

struct example {
    const char *text;
    const char *message;
};

static struct config *config;
static char *messages;

static void forget(void)
{
    config_free(config);
    free(messages);
    config = NULL;
    messages = NULL;
}

static int leave(void **state)
{
    forget();
    return scratch_leave(state);
}

static void load_file(const char *path)
{
    size_t size;

    forget();
    FILE *out = open_memstream(&messages, &size);

    config = config_load(path, out);
    fclose(out);
}

static void load(const char *text)
{
    scratch_write("f", text);
    load_file("f");
}

static struct service_config *load_clean(const char *text)
{
    load(text);
    assert_string_equal(messages, "");
    assert_non_null(config);
    return &config->services[0];
}

static size_t message_count(void)
{
    size_t count = 0;

    for (const char *c = messages; *c; c++)
        count += *c == '\n';
    return count;
}

static void assert_only_message(const char *message)
{
    assert_contains(messages, message);
    if (message_count() != 1)
        fail_msg("expected one message, not:\n%s", messages);
    assert_int_equal(config == NULL, strstr(messages, ": error: ") != NULL);
}

static void check_examples(const struct example *examples, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        load(examples[i].text);
        assert_only_message(examples[i].message);
    }
}

/* They are all that stands between two other parts of the status. */
static void assert_members(const char *status, const char *before, const char *after,
                           const char *object)
{
    AUTO_FREE char *expected =
        must_format("%s,%.*s,%s", before, (int)strlen(object) - 2, object + 1, after);

    assert_contains(status, expected);
}

static void reads_the_manuals_example(void **)
{
    const struct service_config *shop = load_clean("MaxConnection 200  # all services\n"
                                                   "\n"
                                                   "Service shop\n"
                                                   "    Listen        :5432\n"
                                                   "    SortListen    [2001:db8::1]:5433\n"
                                                   "    MaxConnection 60\n"
                                                   "    Director a 10.0.0.11:5432 MultiMax 20\n"
                                                   "    Director b 10.0.0.12:5432\n"
                                                   "        MultiMax 10\n"
                                                   "    Sorter reports MultiMax 7\n"
                                                   "    Sorter far 10.0.0.21:5432 MultiMax 3\n"
                                                   "    QueueTimeout 2s\n");

    assert_int_equal(config->max_connection, 200);
    assert_int_equal(config->service_count, 1);
    assert_string_equal(shop->name, "shop");
    assert_int_equal(shop->max_connection, 60);
    assert_int_equal(shop->queue_timeout, 2000);
    assert_int_equal(shop->listen_count, 2);
    assert_string_equal(endpoint_text(&shop->listens[0].endpoint).text, "0.0.0.0:5432");
    assert_true(shop->listens[0].both_families && !shop->listens[0].heavy);
    assert_string_equal(endpoint_text(&shop->listens[1].endpoint).text, "[2001:db8::1]:5433");
    assert_true(!shop->listens[1].both_families && shop->listens[1].heavy);
    assert_int_equal(shop->director_count, 2);
    assert_int_equal(shop->directors[0].multimax, 20);
    assert_int_equal(shop->directors[1].multimax, 10);
    assert_string_equal(endpoint_text(&shop->directors[1].endpoint).text, "10.0.0.12:5432");
    assert_int_equal(shop->sorter_count, 2);
    assert_int_equal(shop->sorters[0].endpoint.port, 0);
    assert_int_equal(shop->sorters[0].multimax, 7);
    assert_string_equal(endpoint_text(&shop->sorters[1].endpoint).text, "10.0.0.21:5432");
}

static void describes_the_defaults(void **)
{
    const struct service_config *service = load_clean(BASE);
    struct backend_view director = {.config = service->directors[0]};
    struct service_view shown = {.config = *service, .backends = &director, .backend_count = 1};
    struct view view = {.config = *config, .services = &shown, .service_count = 1};
    struct json_writer writer = {};

    status_write(&writer, &view, "default", false);
    AUTO_FREE char *status = writer.text;

    assert_members(status, "\"uptime_ms\":0", "\"ebpf\"",
                   "{\"max_connection\":\"unlimited\","
                   "\"source_ports\":\"auto\",\"stop_timeout_ms\":30000,"
                   "\"auto_resume\":true,\"http\":\"off\",\"control_group\":\"none\","
                   "\"mode\":\"auto\",\"mode_thresholds\":{\"batch\":60000,\"poll\":200000},"
                   "\"workers\":\"auto\",\"spread_above\":50}");
    assert_members(
        status, "\"sort_listen\":[]", "\"open\"",
        "{\"max_connection\":\"unlimited\",\"max_queue\":\"unlimited\","
        "\"max_per_client\":\"unlimited\",\"queue_timeout_ms\":30000,"
        "\"connect_timeout_ms\":5000,\"listen_backlog\":4096,"
        "\"abort_hold_ms\":\"auto\",\"absorb_timeout_ms\":600000,"
        "\"half_closed_timeout_ms\":\"auto\",\"abandon_on_close\":false,\"lane\":\"auto\","
        "\"probe_after_ms\":60000,\"log_connections\":false,"
        "\"balance\":\"least-load\",\"total_multimax\":\"unlimited\","
        "\"spill_after_ms\":0,\"reserve\":0,\"priority\":[],"
        "\"priority_aging_ms\":5000,\"fair_share\":false,"
        "\"idle_timeout_ms\":\"off\",\"accept_proxy\":[],"
        "\"session_timeout_ms\":10000,\"replies\":\"unlimited\","
        "\"allow_prefixes\":0,\"deny_prefixes\":0}");
    assert_members(status, "\"state\":\"active\"", "\"running\"",
                   "{\"multimax\":1,\"weight\":1,\"backup\":false,\"spill\":false,"
                   "\"slow_start_ms\":0,\"send_proxy\":\"no\",\"resolve_interval_ms\":5000,"
                   "\"resolve_family\":\"auto\",\"check\":\"none\",\"check_port\":\"auto\","
                   "\"check_host\":\"auto\",\"check_status\":\"200-399\","
                   "\"check_interval_ms\":2000,\"check_down_interval_ms\":\"auto\","
                   "\"check_timeout_ms\":2000,\"check_rise\":2,\"check_fall\":3,"
                   "\"check_jitter\":10,\"check_stall_ms\":\"unlimited\",\"check_passive\":true,"
                   "\"on_down\":\"keep\",\"agent_port\":\"none\",\"agent_interval_ms\":2000,"
                   "\"agent_send\":\"none\"}");
}

static void every_row_of_the_table_is_sound(void **)
{
    struct config conductor = {};
    struct service_config service = {};
    struct backend_config backend = {};
    void *const fields[SCOPE_COUNT] = {&conductor, &service, &backend};

    for (const struct setting *row = settings; row < settings + setting_count; row++) {
        const struct setting *first = setting_find(row->key, row->scope);

        assert_ptr_equal(setting_variant(first, row->initial), row);
        assert_non_null(setting_placeholder(row));
        assert_true(!row->name || first->help);
        assert_true(row->type || !row->live);
        assert_true(row->size || !row->needs_restart);
        assert_int_equal(row->initial != NULL, row->kind == SETTING_VALUE);
        if (row->initial)
            assert_null(setting_store(row, fields[row->scope], row->initial));
    }
}

static void backends_start_from_the_services_defaults(void **)
{
    const struct service_config *service =
        load_clean("Service s\nListen :80\nSortListen :81\nMultiMax 5\n"
                   "Source 10.0.0.8 fd00::8\nSource 10.0.0.9\n"
                   "Director a 10.0.0.1:80\n"
                   "Director b [fd00::1]:80\nMaxQueue 3\nMultiMax 6\n"
                   "Director c 10.0.0.3:80 Source 10.0.0.7 fd00::7 MultiMax unlimited\n"
                   "Sorter budget\n");
    const struct backend_config *directors = service->directors;

    assert_int_equal(directors[0].multimax, 5);
    assert_int_equal(directors[1].multimax, 6);
    assert_int_equal(directors[2].multimax, UNLIMITED);
    assert_int_equal(service->sorters[0].multimax, 5);
    assert_int_equal(directors[0].source_count, 2);
    assert_string_equal(address_text(&directors[0].sources[1]).text, "10.0.0.9");
    assert_int_equal(directors[1].source_count, 1);
    assert_string_equal(address_text(&directors[1].sources[0]).text, "fd00::8");
    assert_int_equal(directors[2].source_count, 1);
    assert_string_equal(address_text(&directors[2].sources[0]).text, "10.0.0.7");
    assert_int_equal(service->sorters[0].source_count, 0);
}

static void reads_durations_exactly(void **)
{
    static const struct {
        const char *text;
        uint32_t milliseconds;
    } durations[] = {
        {"0", 0},     {"0s", 0},       {"250ms", 250},       {"0.1s", 100},
        {".5S", 500}, {"1.5m", 90000}, {"1.001s", 1001},     {"2h", 7200000},
        {"0.0", 0},   {"010s", 10000}, {"575h", 2070000000}, {"Unlimited", UNLIMITED},
    };

    for (size_t i = 0; i < ARRAY_SIZE(durations); i++) {
        AUTO_FREE char *text = must_format(BASE "QueueTimeout %s\n", durations[i].text);

        assert_int_equal(load_clean(text)->queue_timeout, durations[i].milliseconds);
    }
}

static void reads_prefixes_and_drops_repeats(void **)
{
    const struct service_config *service =
        load_clean(BASE "Allow 10.0.0.0/8 ::/0\nDeny 10.1.2.3 10.1.2.3/32 ::ffff:10.2.0.0/112\n");
    static const unsigned lengths[] = {104, 0, 128, 112};

    assert_int_equal(service->access_rule_count, ARRAY_SIZE(lengths));
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        assert_int_equal(service->access_rules[i].prefix.length, lengths[i]);
        assert_int_equal(service->access_rules[i].allow, i < 2);
    }
}

static void reads_text_however_it_was_saved(void **)
{
    static const char *const texts[] = {
        "Service s\r\nListen :80\r\nLane relay\r\nDirector a 10.0.0.1:80 MultiMax 9\r\n",
        "Service s\rListen :80\rLane relay\rDirector a 10.0.0.1:80 MultiMax 9\r",
        "\xef\xbb\xbfService s\nListen :80\nLane relay\nDirector a 10.0.0.1:80 MultiMax 9",
        "Service\ts\n\tListen\t:80\t\n\tLane relay#\xe9;\n\tDirector a [::2]:1 MultiMax 9",
        "SERVICE s\nlisten :80\nLANE RELAY\ndirector a 10.0.0.1:80 multimax 9\n",
        "Service\xc2\xa0s\n\xc2\xa0Listen :80\n Lane relay\n Director a 10.0.0.1:80 MultiMax 9\n",
    };

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        const struct service_config *service = load_clean(texts[i]);

        assert_string_equal(service->name, "s");
        assert_int_equal(service->lane, LANE_RELAY);
        assert_int_equal(service->directors[0].multimax, 9);
    }
}

static void names_the_cause_for_other_formats(void **)
{
    static const struct example examples[] = {
        {BASE "MaxQueue = 5", "f:5: error: in '=': write 'Key value', without '='"},
        {BASE "MaxQueue=5", "f:5: error: in 'MaxQueue=5': write 'Key value'"},
        {BASE "MaxQueue: 5", "f:5: error: in 'MaxQueue:': write 'Key value', without ':'"},
        {HEAD "Director a 10.0.0.1:80;", "f:4: error: in '10.0.0.1:80;': a line does not end in"},
        {BASE "MaxQueue 1,000", "numbers have no separators"},
        {BASE "Lane \"relay\"", "values take no quotes"},
        {BASE "}", "braces are not used"},
        {BASE "// Director b 10.0.0.2:80", "a comment starts with '#'"},
        {BASE "Lane\xe2\x80\x8b relay", "'Lane\\xe2\\x80\\x8b': a character that is not printable"},
        {BASE "Include \x1b[2J\xc2\x9b", "cannot read \\x1b[2J\\xc2\\x9b"},
        {"\xff\xfeS", "f:1: error: the file is in UTF-16"},
        {"Service s\r\n\r\rListen :80\nMultiMax x\nDirector a 10.0.0.1:80", "f:5: error"},
    };
    FILE *file;

    check_examples(examples, ARRAY_SIZE(examples));
    scratch_write("f", BASE);
    file = fopen("f", "a");
    fputc('\0', file);
    fclose(file);
    load_file("f");
    assert_only_message("f:5: error: a NUL byte");
}

static void rejects_bad_values(void **)
{
    static const struct example examples[] = {
        {BASE "MaxQueue -1", "f:5: error: MaxQueue: '-1' is not a whole number from 0 to"},
        {BASE "MaxQueue 1000000001", "from 0 to 1000000000, or unlimited"},
        {BASE "MaxQueue 18446744073709551617", "not a whole number"},
        {BASE "MaxQueue 1.000", "not a whole number"},
        {BASE "MaxQueue", "MaxQueue needs a value"},
        {BASE "MaxQueue 1 Lane relay", "'Lane' follows; give it its own line"},
        {BASE "MaxFlows 63", "from 64 to 16777216\n"},
        {BASE "MaxFlows unlimited", "from 64 to 16777216\n"},
        {BASE "QueueTimeout 30", "'30' needs a unit"},
        {BASE "QueueTimeout 30 s", "takes one value, without spaces"},
        {BASE "QueueTimeout 1d", "is not a duration"},
        {BASE "QueueTimeout s", "is not a duration"},
        {BASE "QueueTimeout 576h", "under 24 days"},
        {BASE "QueueTimeout 0.5ms", "not a whole number of milliseconds"},
        {BASE "ConnectTimeout unlimited", "is not a duration"},
        {BASE "ConnectTimeout 0", "the least is 1ms"},
        {BASE "ProbeAfter 999ms", "the least is 1000ms"},
        {BASE "AbandonOnClose 1", "neither yes nor no"},
        {BASE "Lane fast", "is not auto, kernel or relay"},
        {BASE "SourcePorts 2000-1000", "is not a range"},
        {BASE "SourcePorts 1-65536", "is not a range"},
        {BASE "SourcePorts 1000", "is not a range"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

static void rejects_bad_addresses(void **)
{
    static const struct example examples[] = {
        {BASE "Listen 81", "for every address write :PORT"},
        {BASE "Listen *:81", "for every address write :PORT"},
        {BASE "Listen :0", "needs a port from 1 to 65535"},
        {BASE "Listen :65536", "needs a port from 1 to 65535"},
        {BASE "Listen ::1:81", "needs brackets"},
        {BASE "Listen [::1", "has no port"},
        {BASE "Listen db.example.com:81", "f:5: error: 'db.example.com:81' has a host name"},
        {HEAD "Director a db..example:80", "does not hold a valid host name"},
        {HEAD "Director a -db:80", "does not hold a valid host name"},
        {HEAD "Director a d%b:80", "may hold only letters, digits and -._"},
        {HEAD "Director a db:0", "needs a port from 1 to 65535"},
        {HEAD "Director a unix:db.sock", "is not an absolute path"},
        {HEAD "Director a /run/<db>", "may hold only letters"},
        {HEAD "Director a localhost", "has no port; write HOST:PORT"},
        {HEAD "Director a http://10.0.0.1:80", "is a URL"},
        {HEAD "Director a 10.0.0.1", "has no port"},
        {HEAD "Director a 10.0.0.01:80", "does not hold a valid IP address"},
        {HEAD "Director a :81", "has no IP address"},
        {HEAD "Director a 0.0.0.0:81", "is a wildcard"},
        {HEAD "Director a [::]:81", "is a wildcard"},
        {HEAD "Director a 224.0.0.1:81", "is a multicast"},
        {HEAD "Director a [ff02::1]:81", "is a multicast"},
        {HEAD "Director a [fe80::1]:81", "is a link-local"},
        {HEAD "Director a [fe80::1%eth0]:81", "has a zone"},
        {BASE "Source 0.0.0.0", "is a wildcard"},
        {BASE "Source 10.0.0.9 10.0.0.9", "is given twice"},
        {BASE "Deny 10.1.2.3/8", "has host bits set; the network is 10.0.0.0/8"},
        {BASE "Deny 2001:db8::1/127", "the network is 2001:db8::/127"},
        {BASE "Deny 10.0.0.0/33", "needs a length from 0 to 32"},
        {BASE "Deny 10.0.0.0/", "needs a length from 0 to 32"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

static void rejects_bad_structure(void **)
{
    static const struct example examples[] = {
        {"# nothing\n", "f: error: there is no Service"},
        {"Listen :80\nDirector a 10.0.0.1:80 MultiMax 1",
         "f:1: error: Listen belongs in a service"},
        {"Service s\nDirector a 10.0.0.1:80 MultiMax 1", "f:1: error: service s has no Listen"},
        {HEAD, "f:1: error: service s has no Director"},
        {BASE "SortListen :81", "f:5: error: service s has a SortListen but no Sorter"},
        {BASE "MaxConection 5", "unknown key 'MaxConection'; did you mean MaxConnection?"},
        {BASE "maxconn 5", "did you mean MaxConnection?"},
        {BASE "queue_timeout 5s", "did you mean QueueTimeout?"},
        {BASE "Zebra 5", "f:5: error: unknown key 'Zebra'\n"},
        {"Servce s\nListen :80\nDirector a 10.0.0.1:80 MultiMax 1", "did you mean Service?"},
        {HEAD "Directr a 10.0.0.1:80", "did you mean Director?"},
        {HEAD "Director a 10.0.0.1:80 MultMax 5", "did you mean MultiMax?"},
        {HEAD "Director a 10.0.0.1:80 MaxConnection 5", "a backend's limit is MultiMax"},
        {HEAD "Director a 10.0.0.1:80 MultiMax", "MultiMax needs a value"},
        {HEAD "Director 10.0.0.1:80", "Director needs a name first"},
        {HEAD "Director a MultiMax 5", "Director needs an address"},
        {BASE "Sorter MultiMax 5", "Sorter needs a name first"},
        {HEAD "Director -a 10.0.0.1:80", "'-a' is not a name"},
        {HEAD "Director a/b 10.0.0.1:80", "'a/b' is not a name"},
        {HEAD "Director a123456789b123456789c123456789d123456789e123456789f123456789g123 [::2]:1",
         "longer than 63 characters"},
        {BASE "Service Conductor\nListen :81\nDirector a [::2]:1 MultiMax 1", "cannot be named"},
        {BASE "Service s\nListen :81\nDirector a [::2]:1 MultiMax 1", "taken by service s at f:1"},
        {BASE "SortListen :81\nSorter a", "f:6: error: the name is taken by director a at f:4"},
        {BASE "Lane auto\nlane auto",
         "f:6: error: Lane is given twice for service s, first at f:5"},
        {HEAD "Director a 10.0.0.1:80 MultiMax 2\nMultiMax 3", "given twice for director a"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

static void rejects_contradictions(void **)
{
    static const struct example examples[] = {
        {BASE "Listen 10.0.0.5:80",
         "f:5: error: '10.0.0.5:80' clashes with the address of service"},
        {BASE "Listen [fd00::5]:80", "of service s at f:2"},
        {BASE "Listen [fd00::5]:81 :81", "':81' clashes"},
        {BASE "Listen 10.0.0.5:81 0.0.0.0:81", "'0.0.0.0:81' clashes"},
        {BASE "Listen 10.0.0.5:81 [::ffff:10.0.0.5]:81", "clashes"},
        {BASE "Service t\nListen :80\nDirector a [::2]:1 MultiMax 1", "f:6: error: ':80' clashes"},
        {BASE "Listen 10.0.0.2:81\nDirector b 10.0.0.2:81", "f:6: error: director b would loop"},
        {HEAD "Director a 127.0.0.2:80", "would loop"},
        {HEAD "Director a [::1]:80", "would loop"},
        {BASE "Source fd00::1", "f:5: error: director a is IPv4, but no Source address is"},
        {HEAD "Source 10.0.0.9\nDirector a [::2]:1", "f:5: error: director a is IPv6, but no"},
        {BASE "SortListen :81\nSorter r Source 10.0.0.9", "has no address, so takes no Source"},
        {BASE "Allow 10.0.0.1\nDeny 10.0.0.1/32", "is both allowed and denied; see f:5"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
    load_clean(BASE "Listen 0.0.0.0:81 [::]:81 10.0.0.5:82 10.0.0.6:82\nAllow 10.0.0.1\n"
                    "Service t\nListen :83\nDeny 10.0.0.1\nDirector a 127.0.0.1:80 MultiMax 1");
}

static void warns_of_likely_mistakes(void **)
{
#define INDENTED "Service s\n  Listen :80\n  Director a 10.0.0.1:80 MultiMax 1\n"
    static const struct example examples[] = {
        {"Service s\nListen :80\nDirector a [::2]:1", "f:3: warning: director a has no MultiMax"},
        {BASE "Sorter r", "f:5: warning: sorter r is never used"},
        {BASE "Director b 10.0.0.1:80",
         "f:5: warning: director b has the same address as director a"},
        {BASE "MaxConnection 2", "f:5: warning: MaxConnection belongs to service s, not to"},
        {INDENTED "MaxConnection 2", "to service s, though its indentation suggests the conductor"},
        {INDENTED "    MaxQueue 5", "to service s, though its indentation suggests director a"},
        {INDENTED "  Source 10.0.0.9", "to director a, though its indentation suggests service s"},
        {INDENTED "  MaxFlows 64", "to the conductor, though its indentation suggests service s"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
    assert_int_equal(load_clean(INDENTED "  MaxConnection 2\nMaxFlows 64")->max_connection, 2);
    assert_int_equal(config->max_flows, 64);
    assert_int_equal(config->max_connection, UNLIMITED);
}

static void lists_all_errors_in_order(void **)
{
    load("MaxFlows 1\nService s\nLane x\nDirector a [::2]:1\nColour red\n");
    assert_null(config);
    assert_string_equal(messages,
                        "f:1: error: MaxFlows: '1' is not a whole number from 64 to 16777216\n"
                        "f:2: error: service s has no Listen, SortListen or Guard\n"
                        "f:3: error: Lane: 'x' is not auto, kernel or relay\n"
                        "f:4: warning: director a has no MultiMax, so nothing limits it\n"
                        "f:5: error: unknown key 'Colour'\n");
}

static void includes_relative_to_the_including_file(void **)
{
    assert_int_equal(mkdir("etc[1]", 0700) | mkdir("etc[1]/d", 0700), 0);
    scratch_write("etc[1]/main", "Service s\n Listen :80\n Include d/*.conf\n Include d/*.none\n"
                                 " MaxQueue 7\n");
    scratch_write("etc[1]/d/2.conf", "Director b 10.0.0.2:80\n  Include ../limit\nInclude ../t");
    scratch_write("etc[1]/d/1.conf", "Director a 10.0.0.1:80 MultiMax 1");
    scratch_write("etc[1]/limit", "MultiMax 2");
    scratch_write("etc[1]/t", "Service t\nListen :81\nDirector a 10.0.0.3:80 MultiMax 1");
    load_file("etc[1]/main");
    assert_string_equal(messages, "");
    assert_int_equal(config->service_count, 2);
    assert_string_equal(config->services[0].directors[0].name, "a");
    assert_int_equal(config->services[0].directors[1].multimax, 2);
    assert_int_equal(config->services[0].max_queue, 7);
    assert_int_equal(config->services[1].max_queue, UNLIMITED);
}

static void rejects_bad_includes(void **)
{
    static const struct example examples[] = {
        {HEAD "Include missing", "f:4: error: cannot read missing: No such file or directory"},
        {HEAD "Include missing/*.conf", "cannot read missing/*.conf: No such file or directory"},
        {HEAD "Include *.conf;", "a line does not end in ';'"},
        {HEAD "Include \"*.conf\"", "values take no quotes"},
        {HEAD "Include = backend", "without '='"},
        {HEAD "Include fifo", "cannot read fifo: it is not a regular file"},
        {HEAD "Include /dev/null", "it is not a regular file"},
        {HEAD "Include .", "it is a directory"},
        {BASE "Include back", "back:1: error: ./f includes itself"},
        {BASE "Include bad", "bad:2: error: Lane"},
        {HEAD "Include backend\nMultiMax 5", "f:5: error: MultiMax has no backend to belong to"},
        {"Include service\nLane auto", "f:2: error: Lane belongs in a service"},
        {BASE "Include huge", "f:5: error: the configuration is larger than 32 MiB"},
    };

    scratch_write("back", "Include ./f");
    scratch_write("bad", "\nLane x");
    scratch_write("backend", "Director a 10.0.0.1:80");
    scratch_write("service", BASE);
    scratch_write("huge", "");
    assert_int_equal(mkfifo("fifo", 0600) | truncate("huge", (off_t)1 << 32), 0);
    check_examples(examples, ARRAY_SIZE(examples));
}

static void write_include_chain(int length, int fan_out)
{
    for (int i = 0; i < length; i++) {
        AUTO_FREE char *path = must_format("%d", i + 1);
        FILE *file = fopen(path, "w");

        for (int j = 0; i < length - 1 && j < fan_out; j++)
            fprintf(file, "Include %d\n", i + 2);
        fclose(file);
    }
}

static void bounds_includes(void **)
{
    write_include_chain(CONFIG_DEPTH_MAX, 1);
    load_clean(BASE "Include 1");
    write_include_chain(CONFIG_DEPTH_MAX + 1, 1);
    load(BASE "Include 1");
    assert_only_message("16:1: error: Include is nested more than 16 deep");
    write_include_chain(CONFIG_DEPTH_MAX, 10);
    load(BASE "Include 1");
    assert_only_message("more than 16384 included files");
}

static void load_repeated(const char *head, void (*write_item)(FILE *file, unsigned index),
                          unsigned count)
{
    FILE *file = fopen("f", "w");

    fputs(head, file);
    for (unsigned i = 0; i < count; i++)
        write_item(file, i);
    fclose(file);
    load_file("f");
}

static void write_service(FILE *file, unsigned index)
{
    fprintf(file, "Service s%u\nListen :%u\nDirector a [::2]:1 MultiMax unlimited\n", index,
            index + 1);
}

static void write_director(FILE *file, unsigned index)
{
    fprintf(file, "Director d%u [::2]:%u\n", index, index + 1);
}

static void write_listen(FILE *file, unsigned index)
{
    fprintf(file, "Listen :%u\n", index + 1000);
}

static void write_deny(FILE *file, unsigned index)
{
    fprintf(file, "Deny 10.%u.%u.%u\n", index >> 16, index >> 8 & 255, index & 255);
}

static void write_source(FILE *file, unsigned index)
{
    fprintf(file, "Source 10.0.1.%u\n", index);
}

static void bounds_every_list(void **)
{
    static const struct {
        const char *head;
        void (*write_item)(FILE *file, unsigned index);
        unsigned most;
        const char *message;
    } lists[] = {
        {"", write_service, CONFIG_SERVICES_MAX, "more than 4096 services"},
        {HEAD, write_director, CONFIG_BACKENDS_MAX, "more than 65000 backends"},
        {BASE, write_listen, CONFIG_LISTENS_MAX - 1, "more than 8192 listen addresses"},
        {BASE, write_deny, CONFIG_ACCESS_RULES_MAX, "more than 262144 Allow and Deny prefixes"},
        {BASE, write_source, CONFIG_SOURCES_MAX, "more than 64 Source addresses"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        load_repeated(lists[i].head, lists[i].write_item, lists[i].most);
        assert_string_equal(messages, "");
        load_repeated(lists[i].head, lists[i].write_item, lists[i].most + 1);
        assert_only_message(lists[i].message);
    }
}

static void caps_the_messages(void **)
{
    load_repeated("Service s\nListen :80\n", write_director, 70);
    assert_non_null(config);
    assert_int_equal(message_count(), REPORT_MESSAGES_MAX + 1);
    assert_contains(messages, "warnings not shown: 20\n");
    load_repeated(BASE, write_source, 256);
    assert_null(config);
    assert_int_equal(message_count(), REPORT_MESSAGES_MAX + 1);
    assert_contains(messages, "too many errors; the rest was not checked\n");
}

static void assert_set(const char *target, const char *key, const char *value, int service,
                       int backend)
{
    struct config_target changed = {-2, -2};

    assert_null(config_set(config, target, key, value, &changed));
    assert_int_equal(changed.service, service);
    assert_int_equal(changed.backend, backend);
}

static void sets_live_values(void **)
{
    const struct service_config *second =
        load_clean(BASE "Service t\nSortListen :81\nMultiMax 1\nSorter r\nDirector a [::2]:1") + 1;

    assert_set("conductor", "maxconnection", "7", -1, -1);
    assert_set("t", "MaxConnection", "0", 1, -1);
    assert_set("t", "AbandonOnClose", "yes", 1, -1);
    assert_set("t/a", "MultiMax", "unlimited", 1, 0);
    assert_set("t/r", "MultiMax", "4", 1, 1);
    assert_int_equal(config->max_connection, 7);
    assert_int_equal(config->services[0].max_connection, UNLIMITED);
    assert_int_equal(second->max_connection, 0);
    assert_true(second->abandon_on_close);
    assert_int_equal(second->directors[0].multimax, UNLIMITED);
    assert_int_equal(second->sorters[0].multimax, 4);
}

static void a_refused_set_changes_nothing(void **)
{
    static const char *const refusals[][4] = {
        {"s", "MultiMax", "5", "use the target SERVICE/BACKEND, as in s/a"},
        {"s/a", "MaxConnection", "5", "is a key of a service"},
        {"conductor", "Lane", "relay", "is a key of a service"},
        {"s", "StopTimeout", "1s", "use the target conductor"},
        {"conductor", "MaxFlows", "64", "needs a restart"},
        {"s", "Listen", ":81", "needs a reload"},
        {"s", "MaxQeue", "5", "did you mean MaxQueue?"},
        {"s", "ProbeAfter", "1ms", "too short"},
        {"s/a", "MultiMax", "", "not a whole number"},
        {"S", "MaxQueue", "5", "there is no service 'S'; did you mean s?"},
        {"s/b", "MultiMax", "5", "there is no backend 'b'"},
        {"conductor/a", "MultiMax", "5", "has no backends"},
    };
    const struct service_config *service = load_clean(BASE);

    for (size_t i = 0; i < ARRAY_SIZE(refusals); i++) {
        struct config_target changed;
        AUTO_FREE char *fault =
            config_set(config, refusals[i][0], refusals[i][1], refusals[i][2], &changed);

        assert_contains(fault, refusals[i][3]);
    }
    assert_int_equal(config->max_flows, 262144);
    assert_int_equal(config->stop_timeout, 30000);
    assert_int_equal(service->max_connection, UNLIMITED);
    assert_int_equal(service->probe_after, 60000);
    assert_int_equal(service->directors[0].multimax, 1);
}

static void assert_prints(const char *expected)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    config_print(config, out);
    fclose(out);
    assert_string_equal(text, expected);
}

static void prints_what_differs_from_the_defaults(void **)
{
    static const char tidy[] = "MaxConnection 9\nAutoResume no\nHttp :9100\nControlGroup ops\n\n"
                               "Service s\n"
                               "    SortListen [::1]:81\n"
                               "    Listen :80\n"
                               "    QueueTimeout 1500ms\n"
                               "    ProbeAfter 2m\n"
                               "    LogConnections yes\n"
                               "    Deny 10.0.0.0/8\n"
                               "    Allow ::/0\n"
                               "    MultiMax 2\n"
                               "    Source 10.0.0.9 fd00::9\n"
                               "    Director a 10.0.0.1:80\n"
                               "    Director b [fd00::1]:80 MultiMax unlimited\n"
                               "        Source fd00::8\n"
                               "    Sorter r MultiMax 1\n";

    load_clean(tidy);
    assert_prints(tidy);
    load_clean("http OFF\nservice s\nlisten :80\nqueuetimeout 0.5m\nDirector a 10.0.0.1:80\n"
               "multimax 3\n");
    assert_prints("Service s\n    Listen :80\n    Director a 10.0.0.1:80 MultiMax 3\n");
}

static void rejects_bad_operator_keys(void **)
{
    static const struct example examples[] = {
        {"Http 9100\n" BASE, "f:1: error: Http: '9100' is not an address"},
        {"Http 127.0.0.1:80\n" BASE, "f:1: error: Http clashes with the address :80 of service s"},
        {"ControlGroup a/b\n" BASE, "'a/b' is not the name of a group"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

static void reads_values_back(void **)
{
    load_clean("MaxConnection 7\n" BASE);
    AUTO_FREE char *conductors = config_value(config, "conductor", "maxconnection");
    AUTO_FREE char *services = config_value(config, "s", "MaxConnection");

    assert_string_equal(conductors, "7");
    assert_string_equal(services, "unlimited");
    assert_null(config_value(config, "s/a", "MaxConnection"));
    assert_null(config_value(config, "s", "Listen"));
    assert_null(config_value(config, "t", "MaxQueue"));
    assert_string_equal(config_key_name("multimax"), "MultiMax");
    assert_null(config_key_name("multi"));
}

static int added(const char *target, bool sorter, const char *definition)
{
    struct config_target position;

    assert_null(config_add_backend(config, target, sorter, definition, &position));
    return position.backend;
}

static int removed(const char *target)
{
    struct config_target position;

    assert_null(config_remove_backend(config, target, &position));
    assert_false(config_find(config, target, &(struct config_target){}));
    return position.backend;
}

static void each_target_is_found_after_others_have_moved(void **)
{
    static const struct {
        const char *name;
        struct config_target target;
    } expected[] = {{"s", {0, -1}}, {"s/b", {0, 0}}, {"s/c", {0, 1}}, {"s/q", {0, 2}},
                    {"t", {1, -1}}, {"t/a", {1, 0}}, {"t/b", {1, 1}}, {"Conductor", {-1, -1}}};

    load_clean(
        "Service s\nSortListen :80\nMultiMax 1\nSorter r\nDirector a 10.0.0.1:80\n"
        "Director b 10.0.0.2:80\nService t\nListen :81\nMultiMax 1\nDirector a 10.0.1.1:80\n");
    assert_int_equal(added("s/q", true, ""), 3);
    assert_int_equal(added("t/b", false, "10.0.1.2:80"), 1);
    assert_int_equal(added("s/c", false, "10.0.0.3:80"), 2);
    assert_int_equal(removed("s/r"), 3);
    assert_int_equal(removed("s/a"), 0);
    for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
        struct config_target found;

        assert_true(config_find(config, expected[i].name, &found));
        assert_memory_equal(&found, &expected[i].target, sizeof(found));
    }
}

static void adds_and_removes_backends(void **)
{
    load_clean(HEAD "Source 10.0.0.9 fd00::9\nDirector a 10.0.0.1:80\n");
    added("s/b", false, "[fd00::1]:80");
    added("s/c", false, "10.0.0.3:80 multimax 4 Source 10.0.0.8");
    added("s/r", true, "");
    added("s/q", true, "MultiMax 3");
    removed("s/a");
    removed("s/r");
    assert_prints("Service s\n    Listen :80\n    MultiMax 1\n    Source 10.0.0.9 fd00::9\n"
                  "    Director b [fd00::1]:80\n    Director c 10.0.0.3:80 MultiMax 4\n"
                  "        Source 10.0.0.8\n    Sorter q MultiMax 3\n");
}

static void a_refused_add_or_remove_changes_nothing(void **)
{
    static const char text[] = "Service s\n    SortListen :80\n    MultiMax 1\n"
                               "    Source 10.0.0.9\n    Director a 10.0.0.1:80\n    Sorter r\n";
    /* Without a definition, it is a removal. */
    static const char *const refusals[][3] = {
        {"s/r", "10.0.0.2:80", "already has a backend r"},
        {"s", "10.0.0.2:80", "SERVICE/NAME"},
        {"conductor/b", "10.0.0.2:80", "SERVICE/NAME"},
        {"t/b", "10.0.0.2:80", "there is no service 't'"},
        {"s/b c", "10.0.0.2:80", "is not a name"},
        {"s/b", "", "needs an address"},
        {"s/b", "127.0.0.1:80", "would loop"},
        {"s/b", "[fd00::1]:80", "is IPv6, but no Source address is"},
        {"s/b", "10.0.0.2:80 MaxQueue 1", "is not a backend's key"},
        {"s/b", "10.0.0.2:80 MultiMax=1", "without '='"},
        {"s/b", "10.0.0.2:80\nListen :81", "one line"},
        {"s/a", NULL, "the last director"},
        {"s/r", NULL, "the last sorter"},
        {"s", NULL, "only a backend"},
    };

    load_clean(text);
    for (size_t i = 0; i < ARRAY_SIZE(refusals); i++) {
        const char *const *row = refusals[i];
        AUTO_FREE char *fault =
            row[1] ? config_add_backend(config, row[0], false, row[1], &(struct config_target){})
                   : config_remove_backend(config, row[0], &(struct config_target){});

        assert_contains(fault, row[2]);
        assert_prints(text);
    }
}

static void reads_host_names_and_unix_sockets(void **)
{
    const struct backend_config *directors =
        load_clean(HEAD "Source 10.0.0.8 fd00::8\nDirector a DB.example.com:80\n"
                        "Director b unix:/run/b.sock\nDirector c /run/c.sock\n")
            ->directors;

    assert_ptr_equal(directors[0].host, intern("db.example.com"));
    assert_int_equal(ntohs(directors[0].endpoint.port), 80);
    assert_int_equal(directors[0].source_count, 2);
    assert_string_equal(directors[1].socket_path, "/run/b.sock");
    assert_int_equal(directors[1].source_count, 0);
    assert_string_equal(config_backend_text(&directors[2]).text, "unix:/run/c.sock");
}

static void reads_values_of_no_word_and_of_several(void **)
{
    const struct service_config *service = load_clean(
        HEAD "FairShare\nIdleTimeout 1m 5s\nBalance Source\n"
             "Director a 10.0.0.1:80 MultiMax auto 2 40 Check http /up?a=1,2 Spill Weight 3\n"
             "Director b 10.0.0.2:80 Spill no Check tcp Backup\n");
    const struct backend_config *a = &service->directors[0];
    const struct backend_config *b = &service->directors[1];

    assert_true(service->fair_share && service->balance == BALANCE_SOURCE);
    assert_true(service->idle_timeout.most == 60000 && service->idle_timeout.least == 5000);
    assert_true(a->multimax_least == 2 && a->multimax == 40 && a->spill && a->weight == 3);
    assert_int_equal(a->check.kind, CHECK_HTTP);
    assert_string_equal(a->check.path, "/up?a=1,2");
    assert_true(b->backup && !b->spill && b->check.kind == CHECK_TCP && !b->multimax_least);
}

static void ranks_priorities_by_their_numbers(void **)
{
    const struct service_config *service =
        load_clean(BASE "Priority 50 10.0.0.0/8 ::/0\nPriority 7 10.1.0.0/16 90 10.2.0.0/16\n"
                        "Priority 50 10.0.0.0/8 10.3.0.0/16\n");
    static const uint32_t levels[] = {1, 1, 0, 2, 1};

    assert_int_equal(service->priority_count, ARRAY_SIZE(levels));
    for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
        assert_int_equal(service->priorities[i].level, levels[i]);
}

/* BASE and then `count` lines, each with a prefix of its own. */
static void load_prefixes(const char *key, unsigned count, unsigned numbers)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    fputs(BASE, out);
    for (unsigned i = 0; i < count; i++) {
        fputs(key, out);
        if (numbers)
            fprintf(out, " %u", i % numbers);
        fprintf(out, " fd00::%x\n", i);
    }
    fclose(out);
    load(text);
}

static void bounds_priorities_and_proxies(void **)
{
    load_prefixes("Priority", CONFIG_PREFIXES_MAX, CONFIG_PRIORITIES_MAX);
    assert_string_equal(messages, "");
    load_prefixes("Priority", CONFIG_PREFIXES_MAX + 1, 1);
    assert_only_message("f:1029: error: Priority: more than 1024 prefixes");
    load_prefixes("Priority", CONFIG_PRIORITIES_MAX + 1, CONFIG_PRIORITIES_MAX + 1);
    assert_only_message("more than 15 different numbers");
    load_prefixes("AcceptProxy", CONFIG_PREFIXES_MAX + 1, 0);
    assert_only_message("f:1029: error: AcceptProxy: more than 1024 prefixes");
}

static void sorters_inherit_only_what_fits_them(void **)
{
    const struct service_config *service =
        load_clean("Service s\nListen :80\nSortListen :81\nMultiMax auto 2 8\nCheck tcp\nAgent 9\n"
                   "Director a 10.0.0.1:80\nDirector b 10.0.0.2:80\n"
                   "Sorter budget\nSorter far 10.0.0.3:80\n");

    assert_int_equal(service->sorters[1].multimax, 8);
    assert_int_equal(service->sorters[1].multimax_least, 0);
    assert_int_equal(service->sorters[1].check.kind, CHECK_TCP);
    assert_int_equal(service->sorters[0].check.kind, CHECK_NONE);
    assert_int_equal(service->sorters[0].agent_port, 0);
}

static void rejects_bad_scheduling_keys(void **)
{
    static const struct example examples[] = {
        {BASE "MultiMax auto 5", "auto takes two numbers"},
        {BASE "MultiMax auto 0 5", "'0' is not a whole number from 1"},
        {BASE "MultiMax auto 6 5", "MIN 6 is above MAX 5"},
        {BASE "MultiMax auto 1 5 9", "takes no more words, but '9' follows"},
        {BASE "Weight 1001", "from 1 to 1000"},
        {BASE "Balance random", "is not least-load, round-robin, first or source"},
        {BASE "Check udp", "is not none, tcp, http PATH or dns NAME"},
        {BASE "Check http health", "needs a path that starts with /"},
        {BASE "CheckStatus 400-200", "is not a CODE or a range"},
        {BASE "CheckJitter 10", "is not a percentage"},
        {BASE "Agent 65536", "from 1 to 65535"},
        {BASE "IdleTimeout 5s 1m", "MAX comes first"},
        {BASE "Priority 10.0.0.0/8", "write N PREFIX"},
        {BASE "Priority 1 2 ::/0", "1 needs a prefix"},
        {BASE "Priority 1 ::/0\nPriority 2 ::/0", "f:6: error: Priority: '::/0' has both 1 and 2"},
        {BASE "Backup\nSpill", "director a cannot be both Backup and Spill"},
        {BASE "SortListen :81\nSorter r Backup", "sorter r cannot have Backup"},
        {BASE "SortListen :81\nSorter r MultiMax auto 1 1", "cannot have MultiMax auto"},
        {BASE "SortListen :81\nSorter r Check tcp", "has no address, so takes no Check"},
        {HEAD "Director a /a Check tcp CheckPort 1", "is a Unix socket, so takes no CheckPort"},
        {HEAD "Agent 1\nDirector a /a", "is a Unix socket, so takes no Agent"},
        {HEAD "Director a /a Source 10.0.0.8", "is a Unix socket, so takes no Source"},
        {"MaxConnection 5\n" BASE "Reserve 6", "f:1: error: the services Reserve 6 places"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

#define SHOP(connections, directors, sorters)                                                      \
    "Service shop\nListen :80\nSortListen :81\nMaxConnection " #connections "\n"                   \
    "Director a 10.0.0.1:80 MultiMax " #directors "\nSorter r MultiMax " #sorters "\n"
#define OTHER(name, port, slots, line)                                                             \
    "Service " #name "\nListen :" #port "\n" line "\nDirector a 10.0.0.1:" #port                   \
    " MultiMax " #slots "\n"
#define THREE(connections)                                                                         \
    "MaxConnection " #connections "\n" OTHER(x, 1, 5, "Reserve 5") OTHER(y, 2, 10, "Reserve 10")   \
        OTHER(z, 3, 20, "Reserve 20")

static void warns_of_unsound_limits_and_idle_keys(void **)
{
    static const struct example examples[] = {
        {SHOP(29, 30, 10), "f:4: warning: MaxConnection 29 is below the 30 slots"},
        {SHOP(61, 30, 10), "f:4: warning: MaxConnection 61 is more than twice the 30 slots"},
        {SHOP(60, 30, 31), "f:1: warning: service shop has 31 sorter slots"},
        {SHOP(60, 30, 10) "TotalMultiMax 20", "more than twice the 20 slots"},
        {THREE(35), "f:1: warning: the conductor's MaxConnection 35 should be above the 35"},
        {"MaxConnection 60\n" SHOP(60, 30, 10) OTHER(x, 1, 5, "MaxConnection 10"),
         "f:2: warning: service shop could take every free place of the conductor and lock out x"},
        {BASE OTHER(x, 81, 5, "Director b 10.0.0.1:80 MultiMax 1"),
         "f:7: warning: 10.0.0.1:80 is also director a of service s"},
        {HEAD "Director a db:80\nDirector b DB:80", "has the same address as director a"},
        {BASE "CheckRise 1", "f:5: warning: CheckRise has no effect without Check"},
        {BASE "Check tcp\nCheckHost h", "CheckHost has no effect without Check http"},
        {HEAD "AgentSend x\nDirector a 10.0.0.1:80", "f:4: warning: AgentSend has no effect"},
        {BASE "SpillAfter 1s", "SpillAfter has no effect without a Spill director"},
        {BASE "PriorityAging 1s", "PriorityAging has no effect without Priority"},
        {BASE "Reserve 1", "Reserve has no effect without the conductor's MaxConnection"},
        {"MaxConnection 9\n" OTHER(x, 1, 1, "MaxConnection 2\nReserve 3"),
         "Reserve 3 is more than"},
        {BASE "Backup", "every director of service s is a Backup"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

static void says_nothing_of_sound_limits(void **)
{
    static const char *const texts[] = {
        SHOP(60, 30, 10),
        SHOP(30, 30, 30),
        SHOP(unlimited, 30, unlimited),
        SHOP(10, unlimited, 10),
        SHOP(600, 30, 10) "MaxQueue 30",
        SHOP(10, auto 5 50, 5),
        SHOP(40, 30, 10) "Director b 10.0.0.2:80 MultiMax 30 Backup",
        SHOP(120, 30, 10) "Director b 10.0.0.2:80 MultiMax 30 Spill",
        SHOP(200, 30, 10) "Director b many.example:80 MultiMax 30",
        THREE(36),
        "MaxConnection 60\n" SHOP(60, 30, 10) OTHER(x, 1, 5, "Reserve 5\nMaxConnection 10"),
        HEAD "CheckFall 1\nDirector a 10.0.0.1:80\nDirector b 10.0.0.2:80 Check tcp",
        "Service s\nListen :80\nTotalMultiMax 5\nDirector a 10.0.0.1:80",
    };

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        load_clean(texts[i]);
}

static char *try_set(const char *target, const char *key, const char *value)
{
    return config_set(config, target, key, value, &(struct config_target){});
}

static void assert_value(const char *target, const char *key, const char *expected)
{
    AUTO_FREE char *value = config_value(config, target, key);

    assert_string_equal(value, expected);
}

static void scheduling_keys_are_set_printed_and_read_again(void **)
{
    static const char *const changes[][3] = {
        {"s", "Priority", "1 10.0.0.0/8 10.1.0.0/16 2 ::/0"},
        {"s", "AcceptProxy", "10.0.0.0/8 fd00::1/128"},
        {"s", "IdleTimeout", "1m 5s"},
        {"s", "Balance", "round-robin"},
        {"s/a", "MultiMax", "auto 2 40"},
        {"s/a", "Check", "http /up?a=1"},
        {"s/a", "CheckHost", "[fd00::1]:80"},
        {"s/a", "CheckStatus", "204"},
        {"s/a", "CheckJitter", "0%"},
        {"s/a", "CheckPort", "auto"},
        {"s/a", "Agent", "none"},
        {"s/a", "AgentSend", "web/a"},
        {"s/a", "Spill", "yes"},
        {"s/a", "SendProxy", "v2"},
    };
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    load_clean(HEAD "Priority 9 ::1\nCheck tcp\nCheckPort 9\nAgent 9\nDirector a db:80\n");
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        assert_null(try_set(changes[i][0], changes[i][1], changes[i][2]));
    config_print(config, out);
    fclose(out);
    load(text);
    assert_non_null(config);
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        assert_value(changes[i][0], changes[i][1], changes[i][2]);
    assert_null(try_set("s", "Priority", "none"));
    assert_int_equal(config->services[0].priority_count, 0);
}

static void live_changes_meet_the_files_rules(void **)
{
    static const char *const refused[][4] = {
        {"s", "Reserve", "10", "more than the conductor's MaxConnection 9"},
        {"conductor", "MaxConnection", "3", "Reserve 4 places"},
        {"s/a", "Backup", "yes", "s/a cannot be both Backup and Spill"},
        {"s", "Priority", "1 ::/0 2 nonsense/8", "has a host name"},
        {"s", "AcceptProxy", "", "write PREFIX"},
        {"s/a", "Check", "http /a\r\nHost:evil", "'/a\\x0d\\x0aHost:evil' may hold only"},
        {"s/a", "Check", "http /a HTTP/1.0", "is not none, tcp, http PATH or dns NAME"},
        {"s/a", "CheckHost", "h\nX:1", "may hold only"},
        {"s/a", "AgentSend", "a\x1b[2J", "'a\\x1b[2J' may hold only"},
        {"s/a", "AgentSend", "a#b", "may hold only"},
    };

    load_clean("MaxConnection 9\n" BASE "Spill\nReserve 4\nPriority 3 ::1\n");
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
        AUTO_FREE char *before = config_value(config, refused[i][0], refused[i][1]);
        AUTO_FREE char *fault = try_set(refused[i][0], refused[i][1], refused[i][2]);

        assert_non_null(fault);
        assert_contains(fault, refused[i][3]);
        assert_value(refused[i][0], refused[i][1], before);
    }
}

#define GUARD "Service g\nGuard :5432\nMaxConnection 9\n"
#define UDP "Service u\nListen udp :53\nMultiMax 1\n"

static void a_protocol_holds_for_the_addresses_after_it(void **)
{
    const struct service_config *service = load_clean(
        "Http :54\nService s\nListen :53 UDP :53 10.0.0.9:54 tcp :55\nSortListen udp :55\n"
        "MultiMax 1\nSessionTimeout 2s\nReplies 0\nCheck dns _a.example.\n"
        "Director a 10.0.0.1:53\nDirector b 10.0.0.2:53 Check dns backup Weight 2\nSorter r\n");

    assert_int_equal(service->session_timeout, 2000);
    assert_int_equal(service->replies, 0);
    assert_int_equal(service->directors[0].check.kind, CHECK_DNS);
    assert_false(service->directors[1].backup);
    assert_prints(
        "Http :54\n\nService s\n    Listen :53\n    Listen udp :53\n"
        "    Listen udp 10.0.0.9:54\n    Listen :55\n    SortListen udp :55\n"
        "    SessionTimeout 2s\n    Replies 0\n    MultiMax 1\n    Check dns _a.example.\n"
        "    Director a 10.0.0.1:53\n    Director b 10.0.0.2:53 Weight 2 Check dns backup\n"
        "    Sorter r Check none\n");
}

static void rejects_what_udp_cannot_carry(void **)
{
    static const struct example examples[] = {
        {BASE "Listen udp\n", "f:5: error: udp needs an address after it"},
        {BASE "Listen udp tcp :81\n", "udp needs an address after it"},
        {BASE "Listen udp :53\nListen udp 10.0.0.9:53\n", "'udp 10.0.0.9:53' clashes"},
        {UDP "Director a /run/a\n", "director a is a Unix socket, which the service's UDP"},
        {UDP "Director a 10.0.0.1:53 SendProxy v2\n", "director a cannot have SendProxy"},
        {UDP "AcceptProxy ::1\nDirector a 10.0.0.1:53\n", "f:4: error: service u cannot have"},
        {UDP "Director a 127.0.0.1:53\n", "would loop"},
        {UDP "Replies 256\nDirector a 10.0.0.1:53\n", "from 0 to 255, or unlimited"},
        {UDP "SessionTimeout 0\nDirector a 10.0.0.1:53\n", "too short"},
        {BASE "Replies 1\n", "warning: Replies has no effect without Listen udp"},
        {BASE "Check dns\n", "dns needs a name"},
        {BASE "Check dns a..b\n", "'a..b' is not a valid domain name"},
        {BASE "Check dns a/b\n", "may hold only"},
        {HEAD "Director a /run/a Check dns .\n", "takes no Check dns"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
    load_clean(UDP "Director a 10.0.0.1:53\n");
    AUTO_FREE char *added =
        config_add_backend(config, "u/b", false, "/run/b", &(struct config_target){});
    AUTO_FREE char *sent = try_set("u/a", "SendProxy", "v1");
    AUTO_FREE char *accepted = try_set("u", "AcceptProxy", "::1");

    assert_contains(added, "is a Unix socket");
    assert_contains(sent, "u/a cannot have SendProxy");
    assert_contains(accepted, "u cannot have AcceptProxy");
    assert_value("u", "AcceptProxy", "none");
}

static void a_guard_stands_in_place_of_listeners_and_backends(void **)
{
    static const char printed[] =
        "Service g\n    Guard :5432\n    Guard [fd00::1]:80\n"
        "    MaxConnection 9\n    Observe yes\n    Cgroup /sys/a\\x2db.slice\n"
        "    Deny 10.0.0.0/8\n";
    const struct service_config *guard = load_clean(printed);

    assert_int_equal(guard->guard_count, 2);
    assert_int_equal(guard->listen_count + guard->director_count, 0);
    assert_prints(printed);
    assert_null(try_set("g", "Observe", "no"));
    assert_false(guard->observe);
    AUTO_FREE char *queue = try_set("g", "MaxQueue", "1");
    AUTO_FREE char *slots = try_set("g", "MultiMax", "1");
    AUTO_FREE char *added =
        config_add_backend(config, "g/a", false, "10.0.0.1:80", &(struct config_target){});

    assert_contains(queue, "g is a guard, so takes no MaxQueue");
    assert_contains(slots, "its limit is MaxConnection");
    assert_contains(added, "is a guard, so takes no backends");
    load_clean(GUARD "Service u\nListen udp :5432\nDirector a 127.0.0.2:53 MultiMax 1\n");
}

static void rejects_what_a_guard_cannot_do(void **)
{
    static const struct example examples[] = {
        {GUARD "Listen :80\n", "f:4: error: service g is a guard, so takes no Listen"},
        {GUARD "Director a 10.0.0.1:80\n",
         "f:4: error: service g is a guard, so takes no Director"},
        {GUARD "MultiMax 5\n", "takes no MultiMax; its limit is MaxConnection"},
        {GUARD "QueueTimeout 5s\n", "takes no QueueTimeout"},
        {GUARD "Guard udp :53\n", "a guard is for TCP only"},
        {GUARD "Guard 10.0.0.9:5432\n", "clashes with the address of service g"},
        {GUARD "Cgroup system.slice\n", "is not an absolute path"},
        {GUARD BASE "Listen [::1]:5432\n", "clashes with the address of service g at f:2"},
        {"Http :5432\n" GUARD, "Http clashes"},
        {BASE "Observe\n", "f:5: error: service s has no Guard, so takes no Observe"},
        {"Service g\nGuard :80\n", "warning: service g has no MaxConnection"},
        {"MaxConnection 9\n" GUARD "Service h\nGuard :81\nMaxConnection 1\n", "lock out h"},
    };

    check_examples(examples, ARRAY_SIZE(examples));
}

static void set_replaces_the_allowed_or_the_denied(void **)
{
    const struct service_config *service =
        load_clean(BASE "Allow 10.0.0.0/8\nDeny 10.1.0.0/16 ::1\n");

    assert_null(try_set("s", "Deny", "10.2.0.0/16 10.3.0.1 10.2.0.0/16"));
    AUTO_FREE char *both = try_set("s", "Allow", "::2 10.3.0.1");
    AUTO_FREE char *bad = try_set("s", "Deny", "::2 10.0.0.1/8");
    AUTO_FREE char *empty = try_set("s", "Deny", "");

    assert_contains(both, "10.3.0.1/32 would be both allowed and denied");
    assert_contains(bad, "has host bits set");
    assert_contains(empty, "or none");
    assert_value("s", "Deny", "10.2.0.0/16 10.3.0.1/32");
    assert_value("s", "Allow", "10.0.0.0/8");
    assert_null(try_set("s", "Allow", "none"));
    assert_value("s", "Allow", "none");
    assert_int_equal(service->access_rule_count, 2);
}

static void set_keeps_within_the_most_prefixes(void **)
{
    load_repeated(BASE, write_deny, CONFIG_ACCESS_RULES_MAX);
    AUTO_FREE char *fault = try_set("s", "Allow", "192.0.2.1");

    assert_contains(fault, "more than 262144 Allow and Deny prefixes");
    assert_value("s", "Allow", "none");
    assert_int_equal(config->services[0].access_rule_count, CONFIG_ACCESS_RULES_MAX);
}

#define FIXED_KEYS                                                                                 \
    "Pool tcp 0 5000 10\nPool udp 8 16 8\nWorkers 1\n"                                             \
    "Fleet shop https://etcd.example:2379 http://[fd00::1]:2379\nFleetMember gw/1\n"               \
    "FleetTrust /ca.pem\nFleetCertificate /me.pem\nFleetKey /me.key\n"

static void a_reload_keeps_what_needs_a_restart(void **)
{
    AUTO_FREE char *said = NULL;
    size_t size;
    FILE *out = open_memstream(&said, &size);

    load_clean(FIXED_KEYS BASE);
    struct config running = *config;

    assert_int_equal(running.pools[POOL_TCP].most, 5000);
    assert_int_equal(running.pools[POOL_UDP].least, 8);
    assert_int_equal(running.fleet.url_count, 2);
    load_clean("Workers 1\nPool UDP 8 16 8\nFleet shop HTTP://Etcd:1/\nStopTimeout 1s\n" BASE);
    assert_string_equal(config->fleet.urls[0], "http://etcd:1");
    config_keep_fixed(&running, config, out);
    fclose(out);
    assert_contains(said, "Pool keeps its value: it needs a restart or a takeover\nFleet keeps");
    assert_null(strstr(said, "Workers"));
    assert_prints("StopTimeout 1s\n" FIXED_KEYS "\nService s\n    Listen :80\n    MultiMax 1\n"
                  "    Director a 10.0.0.1:80\n");
}

static void rejects_bad_conductor_keys(void **)
{
    static const struct example examples[] = {
        {"Pool sctp 1 2 1\n" BASE, "is not tcp|udp MIN MAX STEP"},
        {"Pool udp 1 2\n" BASE, "is not tcp|udp MIN MAX STEP"},
        {"Pool udp 1 unlimited 1\n" BASE, "'unlimited' is not a whole number from 1 to 16777216\n"},
        {"Pool tcp 3 2 1\n" BASE, "MIN 3 is above MAX 2"},
        {"Pool tcp 1 2 0\n" BASE, "'0' is not a whole number from 1"},
        {"Pool udp 1 2 1\nPool udp 1 3 1\n" BASE, "f:2: error: Pool udp is given twice"},
        {"Mode spin\n" BASE, "is not auto, sleep, batch or poll"},
        {"ModeThresholds 5\n" BASE, "is not BATCH POLL"},
        {"ModeThresholds 5 4\n" BASE, "BATCH 5 is above POLL 4"},
        {"Mode poll\nModeThresholds 4 5\n" BASE, "has no effect without Mode auto"},
        {"Workers 0\n" BASE, "from 1 to 256"},
        {"Fleet shop\n" BASE, "write NAME URL..."},
        {"Fleet http://a:1 http://b:1\n" BASE, "write NAME URL..."},
        {"Fleet a/b http://a:1\n" BASE, "may hold only"},
        {"Fleet shop etcd:2379\n" BASE, "is not http://HOST:PORT or https://HOST:PORT"},
        {"Fleet shop http://etcd:2379/v3\n" BASE, "is not http://HOST:PORT"},
        {"Fleet shop http://etcd\n" BASE, "has no port"},
        {"Fleet shop http://me@etcd:1\n" BASE, "may hold only"},
        {"Fleet shop https://a:1\nFleetKey /k\n" BASE,
         "f:2: error: FleetKey needs a FleetCertificate"},
        {"Fleet shop http://a:1\nFleetTrust /t\n" BASE,
         "no effect without a Fleet at an https URL"},
        {"FleetMember m\n" BASE, "no effect without Fleet"},
    };
#define FOUR_URLS " http://a:1 http://a:2 http://a:3 http://a:4"
#define MOST_URLS FOUR_URLS FOUR_URLS FOUR_URLS FOUR_URLS

    check_examples(examples, ARRAY_SIZE(examples));
    load_clean("Fleet f" MOST_URLS "\n" BASE);
    load("Fleet f" MOST_URLS " http://a:5\n" BASE);
    assert_only_message("more than 16 URLs");
}

static void warns_of_more_workers_than_cpus(void **)
{
    cpu_set_t all;
    cpu_set_t one = {};

    assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    load("Workers 2\n" BASE);
    sched_setaffinity(0, sizeof(all), &all);
    assert_only_message("f:1: warning: Workers 2 is more than the 1 usable CPU here");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        config_test(reads_the_manuals_example),
        config_test(describes_the_defaults),
        config_test(every_row_of_the_table_is_sound),
        config_test(backends_start_from_the_services_defaults),
        config_test(reads_durations_exactly),
        config_test(reads_prefixes_and_drops_repeats),
        config_test(reads_text_however_it_was_saved),
        config_test(names_the_cause_for_other_formats),
        config_test(rejects_bad_values),
        config_test(rejects_bad_addresses),
        config_test(rejects_bad_structure),
        config_test(rejects_contradictions),
        config_test(warns_of_likely_mistakes),
        config_test(lists_all_errors_in_order),
        config_test(includes_relative_to_the_including_file),
        config_test(rejects_bad_includes),
        config_test(bounds_includes),
        config_test(bounds_every_list),
        config_test(caps_the_messages),
        config_test(sets_live_values),
        config_test(a_refused_set_changes_nothing),
        config_test(prints_what_differs_from_the_defaults),
        config_test(rejects_bad_operator_keys),
        config_test(reads_values_back),
        config_test(adds_and_removes_backends),
        config_test(each_target_is_found_after_others_have_moved),
        config_test(a_refused_add_or_remove_changes_nothing),
        config_test(reads_host_names_and_unix_sockets),
        config_test(reads_values_of_no_word_and_of_several),
        config_test(ranks_priorities_by_their_numbers),
        config_test(bounds_priorities_and_proxies),
        config_test(sorters_inherit_only_what_fits_them),
        config_test(rejects_bad_scheduling_keys),
        config_test(warns_of_unsound_limits_and_idle_keys),
        config_test(says_nothing_of_sound_limits),
        config_test(scheduling_keys_are_set_printed_and_read_again),
        config_test(live_changes_meet_the_files_rules),
        config_test(a_protocol_holds_for_the_addresses_after_it),
        config_test(rejects_what_udp_cannot_carry),
        config_test(a_guard_stands_in_place_of_listeners_and_backends),
        config_test(rejects_what_a_guard_cannot_do),
        config_test(set_replaces_the_allowed_or_the_denied),
        config_test(set_keeps_within_the_most_prefixes),
        config_test(a_reload_keeps_what_needs_a_restart),
        config_test(rejects_bad_conductor_keys),
        config_test(warns_of_more_workers_than_cpus),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
