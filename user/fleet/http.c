#include "fleet/http.h"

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

struct post {
    CURL *easy;
    struct evbuffer *input;
    post_handler *handler;
    void *context;
    bool streams;
    bool finished;
    CURLcode result;
    char error[CURL_ERROR_SIZE];
    struct post *prev, *next;
};

struct poster {
    struct event_base *base;
    struct fleet_config config;
    CURLM *multi;
    struct curl_slist *headers;
    struct event *timer;
    struct post *posts;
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
    struct post *post = context;

    return evbuffer_get_length(post->input) + size > REPLY_BYTES_MAX ||
                   evbuffer_add(post->input, bytes, size)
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
    /* Or a locked key would have the daemon ask at its terminal. */
    curl.easy_setopt(easy, CURLOPT_KEYPASSWD, "");
}

static struct post *post_new(const struct poster *poster, struct post_request request)
{
    struct post *post = must_calloc(1, sizeof(*post));
    CURL *easy = must_exist(curl.easy_init());
    AUTO_FREE char *url = must_format("%s%s", request.server, request.path);
    AUTO_FREE char *body = must_exist(json_dumps(request.body, JSON_COMPACT));

    json_decref(request.body);
    *post = (struct post){
        .easy = easy, .input = must_exist(evbuffer_new()), .streams = !request.timeout_ms};
    curl.easy_setopt(easy, CURLOPT_URL, url);
    curl.easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body);
    curl.easy_setopt(easy, CURLOPT_HTTPHEADER, poster->headers);
    curl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    /* Whatever http_proxy and its kin say. */
    curl.easy_setopt(easy, CURLOPT_PROXY, "");
    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* Or giving up would wait for a name server. */
    curl.easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
    curl.easy_setopt(easy, CURLOPT_TIMEOUT_MS, request.timeout_ms);
    curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_SECONDS);
    curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, post->error);
    curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl.easy_setopt(easy, CURLOPT_WRITEDATA, post);
    set_tls(easy, &poster->config);
    return post;
}

static void post_free(struct post *post)
{
    curl.easy_cleanup(post->easy);
    evbuffer_free(post->input);
    free(post);
}

static void withdraw(struct poster *poster, struct post *post)
{
    DL_DELETE(poster->posts, post);
    curl.multi_remove_handle(poster->multi, post->easy);
}

static json_t *take_json(struct evbuffer *input, size_t size)
{
    json_t *value = json_loadb((char *)evbuffer_pullup(input, (ev_ssize_t)size), size, 0, NULL);

    evbuffer_drain(input, size);
    return value;
}

static char *explain_unreadable(const struct post *post)
{
    long status = 0;

    curl.easy_getinfo(post->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status == HTTP_NOT_FOUND)
        return must_format("it has no v3 JSON API (HTTP 404): start etcd with "
                           "--enable-grpc-gateway, or set that in its configuration file");
    return must_format("the answer is not JSON (HTTP %ld)", status);
}

/* Frees the post. */
static char *conclude(struct post *post, json_t **reply)
{
    char *fault = NULL;

    *reply = post->result || post->streams
                 ? NULL
                 : take_json(post->input, evbuffer_get_length(post->input));
    if (post->result)
        fault = must_format("%s", *post->error ? post->error : curl.easy_strerror(post->result));
    else if (!*reply)
        fault = post->streams ? must_format("it closed the stream") : explain_unreadable(post);
    post_free(post);
    return fault;
}

/* Returns whether it called the handler, after which any post may be gone. */
static bool deliver(struct poster *poster, struct post *post)
{
    post_handler *handler = post->handler;
    void *context = post->context;
    ev_ssize_t line = post->streams ? evbuffer_search(post->input, "\n", 1, NULL).pos : -1;
    json_auto_t *reply = NULL;
    AUTO_FREE char *fault = NULL;

    if (line < 0 && !post->finished)
        return false;
    if (line >= 0) {
        reply = take_json(post->input, (size_t)line + 1) ?: json_object();
    } else {
        withdraw(poster, post);
        fault = conclude(post, &reply);
    }
    handler(context, reply, fault);
    return true;
}

/* Handlers run only here, since libcurl may not be called from within itself. */
static void deliver_all(struct poster *poster)
{
    struct post *post;
    int left;

    for (const CURLMsg *message; (message = curl.multi_info_read(poster->multi, &left));) {
        DL_SEARCH_SCALAR(poster->posts, post, easy, message->easy_handle);
        if (!post)
            continue;
        post->finished = true;
        post->result = message->data.result;
    }
    for (post = poster->posts; post;)
        post = deliver(poster, post) ? poster->posts : post->next;
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct poster *poster = context;
    int running;

    curl.multi_socket_action(poster->multi, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : fd,
                             (what & EV_READ ? CURL_CSELECT_IN : 0) |
                                 (what & EV_WRITE ? CURL_CSELECT_OUT : 0),
                             &running);
    deliver_all(poster);
}

static int watch_socket(CURL *, curl_socket_t fd, int what, void *context, void *old_event)
{
    struct poster *poster = context;
    short events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *event = NULL;

    if (old_event)
        event_free(old_event);
    if (what != CURL_POLL_REMOVE) {
        event = must_exist(event_new(poster->base, fd, events | EV_PERSIST, on_ready, poster));
        event_add(event, NULL);
    }
    curl.multi_assign(poster->multi, fd, event);
    return 0;
}

static int set_timer(CURLM *, long milliseconds, void *context)
{
    struct poster *poster = context;

    if (milliseconds < 0)
        return event_del(poster->timer);
    return event_add(poster->timer,
                     &(struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000});
}

static char *check_readable(const char *key, const char *path)
{
    return path && eaccess(path, R_OK)
               ? must_format("%s: cannot read %s: %s", key, path, strerror(errno))
               : NULL;
}

char *poster_open(struct poster **opened, struct event_base *base,
                  const struct fleet_config *config)
{
    char *fault = check_readable("FleetTrust", config->trust);

    fault = fault ? fault : check_readable("FleetCertificate", config->certificate);
    fault = fault ? fault : check_readable("FleetKey", config->key);
    fault = fault ? fault : load_library();
    if (fault)
        return fault;

    struct poster *poster = must_calloc(1, sizeof(*poster));

    *poster = (struct poster){.base = base,
                              .config = *config,
                              .multi = must_exist(curl.multi_init()),
                              .headers = curl.slist_append(NULL, "Content-Type: application/json"),
                              .timer = must_exist(evtimer_new(base, on_ready, poster))};
    curl.multi_setopt(poster->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl.multi_setopt(poster->multi, CURLMOPT_SOCKETDATA, poster);
    curl.multi_setopt(poster->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl.multi_setopt(poster->multi, CURLMOPT_TIMERDATA, poster);
    *opened = poster;
    return NULL;
}

void poster_cancel_all(struct poster *poster)
{
    struct post *post;
    struct post *next;

    DL_FOREACH_SAFE(poster->posts, post, next) {
        withdraw(poster, post);
        post_free(post);
    }
}

void poster_close(struct poster *poster)
{
    poster_cancel_all(poster);
    curl.multi_cleanup(poster->multi);
    curl.slist_free_all(poster->headers);
    event_free(poster->timer);
    free(poster);
    curl.global_cleanup();
}

void poster_send(struct poster *poster, struct post_request request, post_handler *handler,
                 void *context)
{
    struct post *post = post_new(poster, request);

    post->handler = handler;
    post->context = context;
    DL_APPEND(poster->posts, post);
    curl.multi_add_handle(poster->multi, post->easy);
}

char *poster_call(struct poster *poster, struct post_request request, json_t **reply)
{
    struct post *post = post_new(poster, request);

    post->result = curl.easy_perform(post->easy);
    return conclude(post, reply);
}
