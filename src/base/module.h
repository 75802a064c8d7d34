/* Optional parts that bring a heavy library with them are modules, loaded when first needed. */
#pragma once

#include "base/error.h"

/* Loads libconvoy-NAME.so and gives the address of its symbol. The module is looked for beside the program or
 * library that holds this code, then in convoy/ and ../lib/convoy/ from there, so that a build folder and an
 * installed tree can both be moved. It stays loaded. CONVOY_ERROR_UNSUPPORTED where there is no such file;
 * CONVOY_ERROR_IO where it does not load. */
convoy_status cvy_module_load(const char *name, const char *symbol, void **address, convoy_error *err);
