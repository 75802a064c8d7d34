#include "report/mistakes.h"

#include <math.h>
#include <string.h>

#include "report/svg.h"

static const char style[] =
    "<style>.confusion td{text-align:center;min-width:22px;padding:3px 4px;border:1px solid #eef1f4}\n"
    ".confusion th{background:none;border:0;font-weight:400;white-space:nowrap;text-align:right}\n"
    ".confusion th[scope=col]{vertical-align:bottom;text-align:center;padding:6px 0}\n"
    ".confusion th span{writing-mode:vertical-rl;transform:rotate(180deg)}\n"
    ".mistakes{display:grid;grid-template-columns:repeat(auto-fill,132px);gap:14px 8px}\n"
    ".mistakes img{width:120px;height:120px}\n"
    ".mistakes figcaption{font-size:12px;font-weight:400;margin:0;overflow-wrap:anywhere}</style>\n";

static void begin_section(FILE *stream, const char *title, const Record *record) {
    fprintf(stream, "<section><h2>%s of ", title);
    cvy_write_escaped(stream, record->path);
    fputs("</h2>\n", stream);
}

static void write_member(FILE *stream, const char *before, const JsonValue *object, const char *key) {
    fputs(before, stream);
    cvy_write_escaped(stream, cvy_json_get_string(object, key, "?"));
}

static bool is_square(const JsonValue *rows, int64_t side) {
    for (int64_t i = 0; i < rows->count; i++)
        if (rows->items[i].kind != JSON_ARRAY || rows->items[i].count != side)
            return false;
    return side > 0 && rows->count == side;
}

static void write_confusion(FILE *stream, const Record *record) {
    const JsonValue *classes = cvy_record_list(record->json, "classes"),
                    *rows = cvy_record_list(record->json, "confusion");
    if (!is_square(rows, classes->count))
        return;
    begin_section(stream, "Confusion matrix", record);
    fputs("<table class=\"confusion\"><tr><th></th>", stream);
    for (int64_t i = 0; i < classes->count; i++) {
        write_member(stream, "<th scope=\"col\"><span>", &classes->items[i], "name");
        fputs("</span></th>", stream);
    }
    for (int64_t i = 0; i < classes->count; i++) {
        double images = cvy_json_get_number(&classes->items[i], "images", 0);
        write_member(stream, "</tr>\n<tr><th scope=\"row\">", &classes->items[i], "name");
        fputs("</th>", stream);
        for (int64_t j = 0; j < classes->count; j++) {
            const JsonValue *cell = &rows->items[i].items[j];
            /* The root makes a small share of mistakes visible. */
            if (cell->kind == JSON_NUMBER && cell->number > 0)
                fprintf(stream, "<td style=\"background:rgba(%s,%.2f)\">%.0f</td>",
                        i == j ? "0,114,178" : "213,94,0",
                        0.6 * sqrt(cell->number / fmax(images, cell->number)), cell->number);
            else
                fputs("<td></td>", stream);
        }
    }
    fputs("</tr></table>\n<p>A row is the images of one class, and a column what they were taken "
          "for.</p></section>\n",
          stream);
}

/* The page loads nothing, whatever a record says. */
static bool is_own_picture(const char *url) {
    static const char prefix[] = "data:image/jpeg;base64,";
    return strncmp(url, prefix, strlen(prefix)) == 0;
}

static void write_thumbnails(FILE *stream, const Record *record) {
    const JsonValue *mistakes = cvy_record_list(record->json, "mistakes");
    if (mistakes->count == 0)
        return;
    begin_section(stream, "Worst mistakes", record);
    fputs("<div class=\"mistakes\">\n", stream);
    for (const JsonValue *mistake = mistakes->items; mistake < mistakes->items + mistakes->count; mistake++) {
        fputs("<figure>", stream);
        if (is_own_picture(cvy_json_get_string(mistake, "thumbnail", ""))) {
            write_member(stream, "<img alt=\"\" src=\"", mistake, "thumbnail");
            fputs("\"/>", stream);
        }
        write_member(stream, "<figcaption><b>", mistake, "label");
        write_member(stream, "</b>, taken for <b>", mistake, "predicted");
        fprintf(stream, "</b> (%.0f%%)", 100 * cvy_json_get_number(mistake, "predicted_probability", 0));
        write_member(stream, "<br/><small>", mistake, "file");
        fputs("</small></figcaption></figure>\n", stream);
    }
    fputs("</div><p>The images with the highest loss. Wrong labels tend to show up here.</p></section>\n",
          stream);
}

void cvy_write_mistakes(FILE *stream, const RecordSet *set) {
    bool has_style = false;
    for (const Record *record = NULL; cvy_records_next(set, &record);) {
        if (record->kind != RECORD_EVAL)
            continue;
        fputs(has_style ? "" : style, stream);
        has_style = true;
        write_confusion(stream, record);
        write_thumbnails(stream, record);
    }
}
