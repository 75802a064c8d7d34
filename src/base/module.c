#include "base/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"

static const char *const module_folders[] = {".", "convoy", "../lib/convoy", "../lib64/convoy"};

/* The loader's name for the main program is empty, and argv[0] may be a bare word. */
static bool find_own_folder(char folder[PATH_MAX]) {
    Dl_info info;
    struct link_map *map = NULL;
    bool is_library = dladdr1(module_folders, &info, (void **)&map, RTLD_DL_LINKMAP) && map && map->l_name[0];
    if (!realpath(is_library ? map->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

convoy_status cvy_module_load(const char *name, const char *symbol, void **address, convoy_error *err) {
    char folder[PATH_MAX], path[PATH_MAX + 128];
    *address = NULL;
    if (!find_own_folder(folder))
        return CVY_FAIL(err, CONVOY_ERROR_IO,
                        "cannot find convoy's folder to load its %s module; mount /proc", name);
    for (int i = 0; i < CVY_COUNT_OF(module_folders); i++) {
        snprintf(path, sizeof path, "%s/%s/libconvoy-%s.so", folder, module_folders[i], name);
        if (access(path, F_OK) != 0)
            continue;
        void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        if (module && (*address = dlsym(module, symbol)))
            return CONVOY_OK;
        return CVY_FAIL(err, CONVOY_ERROR_IO,
                        "cannot load the %s module (%s); put its libraries on LD_LIBRARY_PATH, or rebuild",
                        name, dlerror());
    }
    return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                    "this build has no %s module (libconvoy-%s.so near %s); install its library and rebuild",
                    name, name, folder);
}
