#include "config/arguments.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

bool arguments_next(struct arguments *arguments)
{
    if (!arguments->flags_ended && *arguments->rest && strcmp(*arguments->rest, "--") == 0) {
        arguments->flags_ended = true;
        arguments->rest++;
    }
    if (!*arguments->rest)
        return false;
    const char *word = *arguments->rest++;
    size_t length = !arguments->flags_ended && is_flag(word) ? strcspn(word, "=") : 0;

    arguments->word = word;
    arguments->attached = length && word[length] ? word + length + 1 : NULL;
    snprintf(arguments->flag, sizeof(arguments->flag), "%.*s", (int)length, word);
    return true;
}

bool arguments_match(const struct arguments *arguments, const char *flag, const char *short_flag)
{
    return strcmp(arguments->flag, flag) == 0 ||
           (short_flag && strcmp(arguments->flag, short_flag) == 0);
}

const char *arguments_value(struct arguments *arguments)
{
    if (arguments->attached)
        return arguments->attached;
    return *arguments->rest && !is_flag(*arguments->rest) ? *arguments->rest++ : NULL;
}

char *arguments_take_once(struct arguments *arguments, const char **value)
{
    if (*value)
        return must_format("%s is given twice", arguments->flag);
    *value = arguments_value(arguments);
    return *value ? NULL : must_format("%s needs a value", arguments->flag);
}

char *arguments_take_switch(const struct arguments *arguments, bool *given)
{
    *given = true;
    return arguments->attached ? must_format("%s takes no value", arguments->flag) : NULL;
}

void arguments_print_help(int width, const char *name, const char *rest, const char *help)
{
    AUTO_FREE char *usage = must_format("%s %s", name, rest ?: "");

    if (strlen(usage) > (size_t)width)
        printf("  %s\n  %*s  %s\n", usage, width, "", help);
    else
        printf("  %-*s  %s\n", width, usage, help);
}

int arguments_misuse(const char *program, char *cause)
{
    fprintf(stderr, "%s: %s\nTry '%s --help'.\n", program, cause, program);
    free(cause);
    return EXIT_MISUSE;
}
