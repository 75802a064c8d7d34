convoy_add_sources(.)
convoy_source_properties(version.c PROPERTIES COMPILE_DEFINITIONS CVY_VERSION="${PROJECT_VERSION}")
