#include "jobscript/shell.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

void cvy_shell_word(FILE *out, const char *word) {
    bool is_plain = *word, has_control = false;
    for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
        is_plain &= *at < 128 && (isalnum(*at) || strchr("_-./:,=+@%", *at));
        has_control |= *at < ' ' || *at == 127;
    }
    /* A real newline could begin a line that the scheduler takes for a directive. */
    fputs(is_plain ? " " : has_control ? " $'" : " '", out);
    for (const unsigned char *at = (const unsigned char *)word; *at; at++)
        if (has_control && (*at < ' ' || *at == 127 || *at == '\\' || *at == '\''))
            fprintf(out, "\\%03o", *at);
        else if (*at == '\'')
            fputs("'\\''", out);
        else
            fputc(*at, out);
    fputs(is_plain ? "" : "'", out);
}
