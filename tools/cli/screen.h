/* The terminal as a title, a footer and rows that scroll between them. */
#pragma once

/* Without colour, these are still told apart by weight. */
enum tone {
    TONE_PLAIN,
    TONE_FAINT,
    TONE_STRONG,
    TONE_GOOD,
    TONE_TIGHT,
    TONE_BAD,
    TONE_BANNER,
};

enum input {
    INPUT_NONE,
    INPUT_REDRAW,
    INPUT_QUIT,
};

/* Returns NULL, or a message that the caller frees. */
char *screen_open(void);
void screen_close(void);
/* Waits up to that long for a key or a resize, and scrolls as the key says. */
enum input screen_await_input(int milliseconds);

int screen_width(void);
void screen_begin(const char *title, const char *corner);
/* Starts the next row. What passes the right edge is cut off. */
void screen_row(void);
void screen_pad_to(int column);
/* The text is ASCII. */
__attribute__((format(printf, 2, 3))) void screen_print(enum tone tone, const char *format, ...);
void screen_bar(enum tone tone, int width, double share);
/* Shows the rows, with a `warning`, if not NULL, in place of the keys. False: draw them again. */
bool screen_end(const char *warning);
