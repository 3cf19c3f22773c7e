/* Sends the input to a control connection that changes a real configuration, and checks each reply.
 */
#include <assert.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../unit/fake_ops.h"
#include "control/connection.h"

#define INPUT_MAX ((size_t)4 * CONTROL_LINE_MAX)
#define REPLY_LINE_MAX (1 << 17)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *printed(const struct config *config)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    config_print(config, out);
    fclose(out);
    return text;
}

static struct config *load(const char *text)
{
    AUTO_CLOSE int fd = memfd_create("config", MFD_CLOEXEC);
    AUTO_FREE char *path = must_format("/proc/self/fd/%d", fd);
    FILE *ignored = fopen("/dev/null", "we");

    if (!ignored || write(fd, text, strlen(text)) < 0)
        abort();
    struct config *config = config_load(path, ignored);

    fclose(ignored);
    assert(config);
    return config;
}

static char *on_reload(void *, uint64_t *awaited, FILE *messages)
{
    *awaited = 0;
    fputs("caf\xe9.conf:1: error\n", messages);
    return must_format("a bad file");
}

/* Only a status is sure to be in ASCII. */
static void check_layout(const char *line, size_t length, const json_t *status)
{
    AUTO_FREE char *compact = must_format("%.*s", (int)length, line);
    AUTO_FREE char *indented = json_text_indent(compact);
    AUTO_FREE char *expected = json_dumps(status, JSON_INDENT(2) | JSON_ENSURE_ASCII);

    assert(strcmp(indented, expected) == 0);
}

static bool is_ok(const char *line, size_t length)
{
    json_t *reply = json_loadb(line, length, JSON_REJECT_DUPLICATES, NULL);
    bool ok = json_is_true(json_object_get(reply, "ok"));

    assert(memchr(line, '\n', length) == line + length - 1);
    assert(json_is_boolean(json_object_get(reply, "ok")));
    assert(ok != json_is_string(json_object_get(reply, "error")));
    if (json_object_get(reply, "services"))
        check_layout(line, length, reply);
    json_decref(reply);
    return ok;
}

/* Only a request that succeeds may change the configuration. */
static short step(struct control_connection *connection, struct fake *fake, int client)
{
    static char line[REPLY_LINE_MAX];
    AUTO_FREE char *before = printed(fake->config);
    short wanted = control_connection_step(connection,
                                           &(struct control_handlers){&fake->ops, on_reload, NULL});
    AUTO_FREE char *after = printed(fake->config);
    ssize_t length = read(client, line, sizeof(line));
    bool ok = length > 0 && is_ok(line, (size_t)length);

    assert(ok || strcmp(before, after) == 0);
    return wanted;
}

static void converse(struct fake *fake, const uint8_t *data, size_t size)
{
    struct control_connection connection;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ||
        write(ends[0], data, size) != (ssize_t)size || shutdown(ends[0], SHUT_WR) < 0)
        abort();
    control_connection_open(&connection, ends[1]);
    connection.state.may_subscribe = true;
    while (step(&connection, fake, ends[0]) & (EV_READ | EV_WRITE))
        ;
    control_connection_close(&connection);
    close(ends[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > INPUT_MAX)
        return 0;
    struct fake fake;

    fake_init(&fake,
              load("Service shop\nListen :80\nSortListen :81\nMultiMax 2\n"
                   "Source 10.0.0.9 fd00::9\nDirector a 10.0.0.1:80\n"
                   "Sorter reports\nService dns\nListen udp :53\nDirector a 10.0.0.1:53\n"
                   "Service g\nGuard :5432\n"),
              NULL);
    AUTO_FREE char *input = must_format("%.*s", (int)size, size ? (const char *)data : "");

    free(json_text_indent(input));
    converse(&fake, data, size);
    AUTO_FREE char *text = printed(fake.config);

    config_free(load(text));
    config_free(fake.config);
    return 0;
}
