#include "config/report.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/text.h"

#define FAULTS_MAX 1000

struct origin_text origin_text(const struct origin *origin)
{
    struct origin_text out;

    snprintf(out.text, sizeof(out.text), origin->line ? "%s:%u" : "%s", origin->name, origin->line);
    return out;
}

/* Returns false for a repeat, as when one flag or default serves many backends. */
static bool keep(struct report *report, const struct origin *origin, const char *severity,
                 const char *cause)
{
    AUTO_FREE char *raw = must_format(
        "%s: %s: %s", origin->line ? origin_text(origin).text : origin->name, severity, cause);
    char *text = text_printable(raw);

    for (unsigned i = 0; i < report->message_count; i++) {
        if (strcmp(report->messages[i].text, text) == 0) {
            free(text);
            return false;
        }
    }
    struct message *place = &report->messages[report->message_count++];

    for (; place > report->messages && place[-1].order > origin->order; place--)
        place[0] = place[-1];
    *place = (struct message){text, origin->order};
    return true;
}

static void add(struct report *report, const struct origin *origin, const char *severity,
                unsigned *count, char *cause)
{
    if (cause && !report->muted &&
        (*count >= REPORT_MESSAGES_MAX || keep(report, origin, severity, cause)))
        ++*count;
    free(cause);
}

static bool has_too_many_errors(const struct report *report)
{
    return report->errors > REPORT_MESSAGES_MAX || report->faults > FAULTS_MAX;
}

void report_error(struct report *report, const struct origin *origin, char *cause)
{
    report->faults += cause != NULL;
    add(report, origin, "error", &report->errors, cause);
    report->stopped |= has_too_many_errors(report);
}

void report_warning(struct report *report, const struct origin *origin, char *cause)
{
    add(report, origin, "warning", &report->warnings, cause);
}

void report_stop(struct report *report, const struct origin *origin, char *cause)
{
    report->stopped |= cause != NULL;
    report_error(report, origin, cause);
}

void report_flush(struct report *report, const char *prefix, FILE *out)
{
    for (unsigned i = 0; i < report->message_count; i++) {
        fprintf(out, "%s%s\n", prefix, report->messages[i].text);
        free(report->messages[i].text);
    }
    report->message_count = 0;
    if (report->warnings > REPORT_MESSAGES_MAX)
        fprintf(out, "%swarnings not shown: %u\n", prefix, report->warnings - REPORT_MESSAGES_MAX);
    if (has_too_many_errors(report))
        fprintf(out, "%stoo many errors; the rest was not checked\n", prefix);
}
