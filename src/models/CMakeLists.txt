convoy_add_sources(. zoo)
