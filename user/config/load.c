/* Reads a file and what it includes, line by line, into a draft. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/array.h"
#include "config/lexer.h"
#include "config/statement.h"

struct loader {
    struct draft draft;
    struct nesting nesting;
    char **paths; /* of the included files; messages point at them */
    size_t path_count;
    size_t includes;
    size_t total_bytes;
    struct pattern_work pattern_work;
};

static void read_file(struct loader *loader, const char *path, const struct config_file *includer);

/* What the open blocks lack may be in a part that could not be read. */
static void mark_open_blocks_incomplete(struct loader *loader)
{
    for (unsigned scope = 0; scope < SCOPE_COUNT; scope++)
        if (loader->nesting.open[scope].block)
            loader->nesting.open[scope].block->incomplete = true;
}

static void fail_unread(struct loader *loader, char *cause)
{
    if (cause)
        mark_open_blocks_incomplete(loader);
    draft_fail(&loader->draft, cause);
}

static bool count_include(struct loader *loader)
{
    return !loader->draft.report.stopped &&
           draft_count(&loader->draft, &loader->includes, CONFIG_INCLUDES_MAX, "included files");
}

// NOLINTBEGIN(misc-no-recursion): CONFIG_DEPTH_MAX bounds it.
static void read_included(struct loader *loader, const char *path,
                          const struct config_file *includer)
{
    struct nesting outer = loader->nesting;
    struct origin origin = loader->draft.origin;
    char *kept = must_format("%s", path);

    APPEND(loader->paths, loader->path_count) = kept;
    loader->nesting.depth++;
    read_file(loader, kept, includer);
    loader->nesting = outer;
    origin.order = loader->draft.origin.order;
    loader->draft.origin = origin;
}

static void include(struct loader *loader, const struct config_file *file, const char *pattern)
{
    glob_t matches;

    if (loader->nesting.depth == CONFIG_DEPTH_MAX) {
        report_stop(&loader->draft.report, &loader->draft.origin,
                    must_format("Include is nested more than %d deep", CONFIG_DEPTH_MAX));
        return;
    }

    char *fault = config_file_expand(file, pattern, &loader->pattern_work, &matches);

    if (pattern_work_exceeded(&loader->pattern_work))
        report_stop(&loader->draft.report, &loader->draft.origin, fault);
    else
        fail_unread(loader, fault);
    if (matches.gl_pathc == 0)
        count_include(loader);
    for (size_t i = 0; i < matches.gl_pathc && count_include(loader); i++)
        read_included(loader, matches.gl_pathv[i], file);
    globfree(&matches);
}

/* A pattern that ends in a quote or ';' is refused, since it would silently match no file. */
static bool is_verbatim(const struct setting *setting, const struct lexer *lexer)
{
    return setting && setting->verbatim && lexer->word_count == 2 &&
           !strchr(";\"'", lexer->words[1][strlen(lexer->words[1]) - 1]);
}

/* After a typo, mutes the report and returns the key that was probably meant. */
static const struct setting *identify(struct draft *draft, struct lexer *lexer)
{
    const struct setting *setting = setting_find(lexer->words[0], SCOPE_BACKEND);
    char *fault = is_verbatim(setting, lexer) ? NULL : lexer_drop_punctuation(lexer);

    if (setting && !fault)
        return setting;
    draft_fail(draft, fault ?: setting_unknown(lexer->words[0]));
    draft->report.muted = true;
    return lexer->word_count ? setting_nearest(lexer->words[0]) : NULL;
}

static void read_line(struct loader *loader, const struct config_file *file, struct lexer *lexer)
{
    struct draft *draft = &loader->draft;
    const struct setting *setting = identify(draft, lexer);
    char *const *words = lexer->words + 1;

    if (setting && setting->kind == SETTING_INCLUDE) {
        char *fault = statement_check_count(setting, words, lexer->word_count - 1);

        if (fault)
            fail_unread(loader, fault);
        else if (draft->report.muted)
            mark_open_blocks_incomplete(loader);
        else
            include(loader, file, words[0]);
    } else if (setting) {
        statement_apply(draft, &loader->nesting, setting, words, lexer->word_count - 1);
    }
    draft->report.muted = false;
}

static void read_lines(struct loader *loader, const struct config_file *file)
{
    struct origin *origin = &loader->draft.origin;
    struct lexer lexer = {.next = file->text};
    const char *not_text = lexer_check_text(file->text, file->size, &origin->line);

    origin->name = file->path;
    if (not_text) {
        fail_unread(loader, must_format("%s", not_text));
        return;
    }
    while (!loader->draft.report.stopped && lexer_next(&lexer)) {
        origin->line = lexer.line;
        origin->order++;
        loader->nesting.indents[loader->nesting.depth] = lexer.indent;
        read_line(loader, file, &lexer);
    }
    free(lexer.words);
}

static void read_file(struct loader *loader, const char *path, const struct config_file *includer)
{
    struct config_file file = {.path = path, .includer = includer};
    char *fault = config_file_read(&file, &loader->total_bytes);

    if (config_files_too_large(loader->total_bytes))
        report_stop(&loader->draft.report, &loader->draft.origin, fault);
    else if (fault)
        fail_unread(loader, fault);
    else
        read_lines(loader, &file);
    free(file.text);
}
// NOLINTEND(misc-no-recursion)

struct config *config_load(const char *path, FILE *messages)
{
    struct loader loader = {};

    draft_init(&loader.draft, path);
    nesting_open(&loader.nesting, SCOPE_CONDUCTOR, &loader.draft.conductor);
    read_file(&loader, path, NULL);
    struct config *config = draft_finish(&loader.draft, "", messages);

    for (size_t i = 0; i < loader.path_count; i++)
        free(loader.paths[i]);
    free(loader.paths);
    return config;
}
