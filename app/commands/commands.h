#pragma once

#include "frame/command.h"

/* Ended by NULL. */
extern const Command *const cvy_commands[];
