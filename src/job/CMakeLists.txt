convoy_add_sources(.)
