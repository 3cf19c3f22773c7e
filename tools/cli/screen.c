#include "screen.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/memory.h"
#include "layout.h"

#define EIGHTHS 8
#define CONTROL(letter) ((letter) & 0x1f)

static const struct {
    short colour; /* 0: the terminal's own */
    attr_t weight;
} tones[] = {
    [TONE_PLAIN] = {0, A_NORMAL},
    [TONE_FAINT] = {0, A_DIM},
    [TONE_STRONG] = {0, A_BOLD},
    [TONE_GOOD] = {COLOR_GREEN, A_NORMAL},
    [TONE_TIGHT] = {COLOR_YELLOW, A_NORMAL},
    [TONE_BAD] = {COLOR_RED, A_BOLD},
    [TONE_BANNER] = {0, A_REVERSE},
};

/* A cell of a bar, by how many eighths of it are filled. */
static const char *const blocks[EIGHTHS + 1] = {"·", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};

static struct {
    SCREEN *terminal;
    bool coloured;
    bool unicode;
    int first_row; /* that is in view */
    int rows;      /* started so far */
    int line;      /* of the terminal; -1 while the row is out of view */
    int column;
} screen;

static void start_colours(void)
{
    const char *no_colour = getenv("NO_COLOR");

    screen.coloured = !(no_colour && no_colour[0]) && has_colors() && start_color() == OK;
    if (!screen.coloured)
        return;
    short background = use_default_colors() == OK ? -1 : COLOR_BLACK;

    for (size_t tone = 0; tone < ARRAY_SIZE(tones); tone++)
        if (tones[tone].colour)
            init_pair((short)tone, tones[tone].colour, background);
}

char *screen_open(void)
{
    setlocale(LC_CTYPE, "");
    screen.unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    screen.terminal = newterm(NULL, stdout, stdin);
    if (!screen.terminal)
        return must_format("TERM names no known terminal");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    start_colours();
    return NULL;
}

void screen_close(void)
{
    endwin();
    delscreen(screen.terminal);
}

static int rows_in_view(void)
{
    return MAX(LINES - 2, 1);
}

static int scroll_for(int key)
{
    switch (key) {
    case KEY_UP:
    case 'k':
        return -1;
    case KEY_DOWN:
    case 'j':
        return 1;
    case KEY_PPAGE:
    case 'b':
        return -rows_in_view();
    case KEY_NPAGE:
    case ' ':
        return rows_in_view();
    case KEY_HOME:
    case 'g':
        return -screen.rows;
    case KEY_END:
    case 'G':
        return screen.rows;
    default:
        return 0;
    }
}

enum input screen_await_input(int milliseconds)
{
    timeout(milliseconds);
    int key = getch();

    /* isatty() fails once the terminal has hung up. */
    if (key == 'q' || key == 'Q' || !isatty(STDIN_FILENO))
        return INPUT_QUIT;
    if (key == CONTROL('L'))
        clearok(stdscr, true);
    screen.first_row = MAX(screen.first_row + scroll_for(key), 0);
    return key == ERR ? INPUT_NONE : INPUT_REDRAW;
}

int screen_width(void)
{
    return COLS;
}

static void put_cell(enum tone tone, const char *character, int bytes)
{
    if (screen.line >= 0 && screen.column < COLS) {
        attr_set(tones[tone].weight, screen.coloured && tones[tone].colour ? tone : 0, NULL);
        mvaddnstr(screen.line, screen.column, character, bytes);
    }
    screen.column++;
}

void screen_print(enum tone tone, const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    for (const char *character = text; *character; character++)
        put_cell(tone, character, 1);
}

void screen_pad_to(int column)
{
    screen.column = MAX(screen.column, column);
}

/* Rounded so that a bar looks empty only at 0, and full only at 100%. */
void screen_bar(enum tone tone, int width, double share)
{
    int grain = screen.unicode ? 1 : EIGHTHS;
    int left = share > 0 ? MAX((int)(MIN(share, 1) * width * EIGHTHS) / grain, 1) * grain : 0;

    for (int cell = 0; cell < width; cell++, left = MAX(left - EIGHTHS, 0)) {
        const char *plain = left ? "#" : ".";

        put_cell(left ? tone : TONE_FAINT, screen.unicode ? blocks[MIN(left, EIGHTHS)] : plain, -1);
    }
}

static void draw_banner(int line, enum tone tone, const char *text, const char *corner)
{
    int corner_column = COLS - (int)strlen(corner) - 1;

    screen.line = line;
    screen.column = 0;
    screen_print(tone, " %s ", text);
    while (screen.column < corner_column)
        screen_print(tone, " ");
    screen_print(tone, "%s ", corner);
}

void screen_begin(const char *title, const char *corner)
{
    erase();
    draw_banner(0, TONE_BANNER, title, corner);
    screen.rows = 0;
}

void screen_row(void)
{
    int place = screen.rows++ - screen.first_row;

    screen.line = place >= 0 && place < rows_in_view() ? place + 1 : -1;
    screen.column = 1;
}

bool screen_end(const char *warning)
{
    int last_start = MAX(screen.rows - rows_in_view(), 0);

    if (screen.first_row > last_start) {
        screen.first_row = last_start;
        return false;
    }
    struct field_text place = text_format("lines %d-%d of %d", screen.first_row + 1,
                                          screen.first_row + rows_in_view(), screen.rows);

    if (warning)
        draw_banner(LINES - 1, TONE_BAD, warning, "");
    else if (last_start)
        draw_banner(LINES - 1, TONE_BANNER, "q quit   Up Down PgUp PgDn Home End scroll",
                    place.text);
    else
        draw_banner(LINES - 1, TONE_BANNER, "q quit", "");
    refresh();
    return true;
}
