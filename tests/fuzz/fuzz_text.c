#include <stdlib.h>
#include <string.h>

#include "fuzz/target.h"
#include "io/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (TextShape shape = TEXT_LINES; shape <= TEXT_CSV; shape++) {
        TextTable table;
        if (cvy_text_parse("input", data, (int64_t)size, shape, &table, NULL) != CONVOY_OK)
            continue;
        for (int64_t i = 0; i < table.rows.count; i++) {
            const TextRow *row = &table.rows.items[i];
            if (row->field_count < 1 || strlen(row->fields[row->field_count - 1]) == 0)
                abort();
        }
        cvy_text_release(&table);
    }
    return 0;
}
