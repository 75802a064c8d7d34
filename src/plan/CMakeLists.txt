convoy_add_sources(. lower step search)
