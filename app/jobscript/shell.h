#pragma once

#include <stdio.h>

/* Prints a space, and the word quoted so that bash and the schedulers take it as text. */
void cvy_shell_word(FILE *out, const char *word);
