#include "fleet/rpc.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <event2/buffer.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "base/memory.h"

#define REPLY_BYTES_MAX (64 << 20)
#define CONNECT_TIMEOUT_MS 1500L
#define KEEPALIVE_SECONDS 2L
#define HTTP_NOT_FOUND 404

/* clang-format off */
#define CURL_FUNCTIONS(X) \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_perform) X(easy_setopt) X(easy_strerror) \
    X(global_cleanup) X(global_init) X(multi_add_handle) X(multi_assign) X(multi_cleanup) \
    X(multi_info_read) X(multi_init) X(multi_remove_handle) X(multi_setopt) \
    X(multi_socket_action) X(slist_append) X(slist_free_all)
/* clang-format on */

#define DECLARE(name) typeof(curl_##name) *(name);
static struct {
    CURL_FUNCTIONS(DECLARE)
} curl;

struct rpc {
    CURL *easy;
    struct evbuffer *input;
    rpc_handler *handler;
    void *context;
    bool streams;
    bool finished;
    CURLcode result;
    char error[CURL_ERROR_SIZE];
    struct rpc *prev, *next;
};

struct rpc_client {
    struct event_base *base;
    struct fleet_config config;
    CURLM *multi;
    struct curl_slist *headers;
    struct event *timer;
    struct rpc *rpcs;
};

static char *load_library(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool whole = library;

#define RESOLVE(name) whole = whole && (curl.name = dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(RESOLVE)
    if (!whole)
        return must_format("Fleet needs libcurl: %s", dlerror());

    CURLcode result = curl.global_init(CURL_GLOBAL_DEFAULT);

    return result ? must_format("Fleet needs libcurl: %s", curl.easy_strerror(result)) : NULL;
}

static size_t on_bytes(const char *bytes, size_t, size_t size, void *context)
{
    struct rpc *rpc = context;

    return evbuffer_get_length(rpc->input) + size > REPLY_BYTES_MAX ||
                   evbuffer_add(rpc->input, bytes, size)
               ? 0
               : size;
}

static void set_tls(CURL *easy, const struct fleet_config *config)
{
    if (config->trust) {
        curl.easy_setopt(easy, CURLOPT_CAINFO, config->trust);
        curl.easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    /* Either cache would go on trusting a server after the file has ceased to. */
    curl.easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
    curl.easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
    curl.easy_setopt(easy, CURLOPT_SSLCERT, config->certificate);
    curl.easy_setopt(easy, CURLOPT_SSLKEY, config->key);
    /* Otherwise an encrypted key would make the daemon prompt for a password. */
    curl.easy_setopt(easy, CURLOPT_KEYPASSWD, "");
}

static struct rpc *rpc_new(const struct rpc_client *client, struct rpc_request request)
{
    struct rpc *rpc = must_calloc(1, sizeof(*rpc));
    CURL *easy = must_exist(curl.easy_init());
    AUTO_FREE char *url = must_format("%s%s", request.server, request.path);
    AUTO_FREE char *body = must_exist(json_dumps(request.body, JSON_COMPACT));

    json_decref(request.body);
    *rpc = (struct rpc){
        .easy = easy, .input = must_exist(evbuffer_new()), .streams = !request.timeout_ms};
    curl.easy_setopt(easy, CURLOPT_URL, url);
    curl.easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body);
    curl.easy_setopt(easy, CURLOPT_HTTPHEADER, client->headers);
    curl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    /* Ignores http_proxy and the like. */
    curl.easy_setopt(easy, CURLOPT_PROXY, "");
    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* Otherwise a cancelled call would wait for its DNS lookup to end. */
    curl.easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
    curl.easy_setopt(easy, CURLOPT_TIMEOUT_MS, request.timeout_ms);
    curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_SECONDS);
    curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, rpc->error);
    curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl.easy_setopt(easy, CURLOPT_WRITEDATA, rpc);
    set_tls(easy, &client->config);
    return rpc;
}

static void rpc_free(struct rpc *rpc)
{
    curl.easy_cleanup(rpc->easy);
    evbuffer_free(rpc->input);
    free(rpc);
}

static void withdraw(struct rpc_client *client, struct rpc *rpc)
{
    DL_DELETE(client->rpcs, rpc);
    curl.multi_remove_handle(client->multi, rpc->easy);
}

static json_t *take_json(struct evbuffer *input, size_t size)
{
    json_t *value = json_loadb((char *)evbuffer_pullup(input, (ev_ssize_t)size), size, 0, NULL);

    evbuffer_drain(input, size);
    return value;
}

static char *explain_unreadable(const struct rpc *rpc)
{
    long status = 0;

    curl.easy_getinfo(rpc->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status == HTTP_NOT_FOUND)
        return must_format("it has no v3 JSON API (HTTP 404): start etcd with "
                           "--enable-grpc-gateway, or set that in its configuration file");
    return must_format("the answer is not JSON (HTTP %ld)", status);
}

/* Frees the call. */
static char *conclude(struct rpc *rpc, json_t **reply)
{
    char *fault = NULL;

    *reply =
        rpc->result || rpc->streams ? NULL : take_json(rpc->input, evbuffer_get_length(rpc->input));
    if (rpc->result)
        fault = must_format("%s", *rpc->error ? rpc->error : curl.easy_strerror(rpc->result));
    else if (!*reply)
        fault = rpc->streams ? must_format("it closed the stream") : explain_unreadable(rpc);
    rpc_free(rpc);
    return fault;
}

/* Returns whether it called the handler, after which any call may be gone. */
static bool deliver(struct rpc_client *client, struct rpc *rpc)
{
    rpc_handler *handler = rpc->handler;
    void *context = rpc->context;
    ev_ssize_t line = rpc->streams ? evbuffer_search(rpc->input, "\n", 1, NULL).pos : -1;
    json_auto_t *reply = NULL;
    AUTO_FREE char *fault = NULL;

    if (line < 0 && !rpc->finished)
        return false;
    if (line >= 0) {
        reply = take_json(rpc->input, (size_t)line + 1) ?: json_object();
    } else {
        withdraw(client, rpc);
        fault = conclude(rpc, &reply);
    }
    handler(context, reply, fault);
    return true;
}

/* Handlers run only here, since libcurl may not be called from within itself. */
static void deliver_all(struct rpc_client *client)
{
    struct rpc *rpc;
    int left;

    for (const CURLMsg *message; (message = curl.multi_info_read(client->multi, &left));) {
        DL_SEARCH_SCALAR(client->rpcs, rpc, easy, message->easy_handle);
        if (!rpc)
            continue;
        rpc->finished = true;
        rpc->result = message->data.result;
    }
    for (rpc = client->rpcs; rpc;)
        rpc = deliver(client, rpc) ? client->rpcs : rpc->next;
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct rpc_client *client = context;
    int running;

    curl.multi_socket_action(client->multi, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : fd,
                             (what & EV_READ ? CURL_CSELECT_IN : 0) |
                                 (what & EV_WRITE ? CURL_CSELECT_OUT : 0),
                             &running);
    deliver_all(client);
}

static int watch_socket(CURL *, curl_socket_t fd, int what, void *context, void *old_event)
{
    struct rpc_client *client = context;
    short events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *event = NULL;

    if (old_event)
        event_free(old_event);
    if (what != CURL_POLL_REMOVE) {
        event = must_exist(event_new(client->base, fd, events | EV_PERSIST, on_ready, client));
        event_add(event, NULL);
    }
    curl.multi_assign(client->multi, fd, event);
    return 0;
}

static int set_timer(CURLM *, long milliseconds, void *context)
{
    struct rpc_client *client = context;

    if (milliseconds < 0)
        return event_del(client->timer);
    return event_add(client->timer,
                     &(struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000});
}

static char *check_readable(const char *key, const char *path)
{
    return path && eaccess(path, R_OK)
               ? must_format("%s: cannot read %s: %s", key, path, strerror(errno))
               : NULL;
}

char *rpc_open(struct rpc_client **opened, struct event_base *base,
               const struct fleet_config *config)
{
    char *fault = check_readable("FleetTrust", config->trust);

    fault = fault ?: check_readable("FleetCertificate", config->certificate);
    fault = fault ?: check_readable("FleetKey", config->key);
    fault = fault ?: load_library();
    if (fault)
        return fault;

    struct rpc_client *client = must_calloc(1, sizeof(*client));

    *client =
        (struct rpc_client){.base = base,
                            .config = *config,
                            .multi = must_exist(curl.multi_init()),
                            .headers = curl.slist_append(NULL, "Content-Type: application/json"),
                            .timer = must_exist(evtimer_new(base, on_ready, client))};
    curl.multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl.multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    curl.multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl.multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    *opened = client;
    return NULL;
}

void rpc_cancel_all(struct rpc_client *client)
{
    struct rpc *rpc;
    struct rpc *next;

    DL_FOREACH_SAFE(client->rpcs, rpc, next) {
        withdraw(client, rpc);
        rpc_free(rpc);
    }
}

void rpc_close(struct rpc_client *client)
{
    rpc_cancel_all(client);
    curl.multi_cleanup(client->multi);
    curl.slist_free_all(client->headers);
    event_free(client->timer);
    free(client);
    curl.global_cleanup();
}

void rpc_send(struct rpc_client *client, struct rpc_request request, rpc_handler *handler,
              void *context)
{
    struct rpc *rpc = rpc_new(client, request);

    rpc->handler = handler;
    rpc->context = context;
    DL_APPEND(client->rpcs, rpc);
    curl.multi_add_handle(client->multi, rpc->easy);
}

char *rpc_call(struct rpc_client *client, struct rpc_request request, json_t **reply)
{
    struct rpc *rpc = rpc_new(client, request);

    rpc->result = curl.easy_perform(rpc->easy);
    return conclude(rpc, reply);
}
