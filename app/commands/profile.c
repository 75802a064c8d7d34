#include "commands/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PRINTED_NODES = 25 };

typedef struct {
    Invocation *call;
    double steps;
    double seconds;                    /* of all rows */
    double peak_flops, peak_bandwidth; /* of one worker, as a row's time is; 0 where unknown */
} Profile;

typedef struct {
    convoy_profile_row row;
    int64_t traffic_bytes;
} ProfileLine;

static int slower_first(const void *left, const void *right) {
    const convoy_profile_row *a = &((const ProfileLine *)left)->row, *b = &((const ProfileLine *)right)->row;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

/* Returns the number of ops. */
static int sum_by_op(const ProfileLine *nodes, int node_count, ProfileLine *ops) {
    int count = 0;
    for (const ProfileLine *node = nodes; node < nodes + node_count; node++) {
        int op = 0;
        while (op < count && strcmp(ops[op].row.op, node->row.op) != 0)
            op++;
        if (op == count)
            ops[count++].row.op = node->row.op;
        ops[op].row.calls += node->row.calls;
        ops[op].row.flops += node->row.flops;
        ops[op].row.seconds += node->row.seconds;
        ops[op].traffic_bytes += node->traffic_bytes;
    }
    qsort(ops, (size_t)count, sizeof *ops, slower_first);
    return count;
}

static double share_of(double flops, double peak_flops) {
    return peak_flops > 0 ? flops / peak_flops : NAN;
}

static void report_row(const Profile *profile, const ProfileLine *line, bool is_printed) {
    const convoy_profile_row *row = &line->row;
    double bandwidth = row->seconds > 0 ? (double)line->traffic_bytes / row->seconds : 0;
    double flops = row->seconds > 0 ? (double)row->flops / row->seconds : 0;
    double share_of_peak = share_of(flops, profile->peak_flops);
    JsonWriter *json = &profile->call->result;
    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "op", row->op);
    if (row->kernel) {
        cvy_json_put_string(json, "kernel", row->kernel);
        cvy_json_put_string(json, "description", row->description);
    }
    cvy_json_put_integer(json, "calls", row->calls);
    cvy_json_put_number(json, "seconds", row->seconds);
    cvy_json_put_integer(json, "flops", row->flops);
    cvy_json_put_number(json, "gflops_per_second", flops * 1e-9);
    cvy_json_put_number(json, "share_of_peak", share_of_peak);
    if (line->traffic_bytes > 0) {
        cvy_json_put_integer(json, "traffic_bytes", line->traffic_bytes);
        cvy_json_put_number(json, "share_of_bandwidth", share_of(bandwidth, profile->peak_bandwidth));
    }
    cvy_json_end_object(json);
    if (!is_printed)
        return;

    char rate[16] = "-", peak[16] = "-";
    if (row->flops > 0)
        snprintf(rate, sizeof rate, "%.1f", flops * 1e-9);
    if (row->flops > 0 && isfinite(share_of_peak))
        snprintf(peak, sizeof peak, "%.0f%%", 100 * share_of_peak);
    Console *console = &profile->call->console;
    cvy_print(console, "%9.2f %5.1f%% %6.0f %8s %7s  ", 1e3 * row->seconds / profile->steps,
              100 * row->seconds / profile->seconds, (double)row->calls / profile->steps, rate, peak);
    if (profile->peak_bandwidth > 0)
        cvy_print(console, "%6.0f %6.0f%%  ", bandwidth * 1e-9, 100 * bandwidth / profile->peak_bandwidth);
    if (row->kernel)
        cvy_print(console, "%s [%s]\n", row->description, row->kernel);
    else
        cvy_print(console, "%s\n", row->op);
}

static void report_table(const Profile *profile, const char *key, const char *heading,
                         const ProfileLine *rows, int count, int printed) {
    cvy_print(&profile->call->console, "\n%9s %6s %6s %8s %7s  %s%s\n", "ms/step", "time", "calls", "GFLOP/s",
              "of peak", profile->peak_bandwidth > 0 ? "  GB/s of peak  " : "", heading);
    cvy_json_begin_array(&profile->call->result, key);
    for (int i = 0; i < count; i++)
        report_row(profile, &rows[i], i < printed);
    cvy_json_end_array(&profile->call->result);
}

static void report_whole_step(Invocation *call, const convoy_layout *layout, const convoy_times *times,
                              double rank_peak_flops) {
    double flops = (double)layout->flops * layout->replicas * (double)times->steps / times->seconds;
    double peak_flops = rank_peak_flops * layout->ranks;
    cvy_json_put_number(&call->result, "gflops_per_second", flops * 1e-9);
    cvy_json_put_number(&call->result, "peak_gflops_per_second", peak_flops > 0 ? peak_flops * 1e-9 : NAN);
    cvy_json_put_number(&call->result, "share_of_peak", share_of(flops, peak_flops));
    cvy_print(&call->console, "\nWhole step: %.1f GFLOP/s of useful work", flops * 1e-9);
    if (peak_flops > 0)
        cvy_print(&call->console, ", %.0f%% of the measured peak of %.1f GFLOP/s\n", 100 * flops / peak_flops,
                  peak_flops * 1e-9);
    else
        cvy_print(&call->console, "; this device cannot measure its peak\n");
}

convoy_status cvy_profile_report(Invocation *call, convoy_trainer *trainer, const BenchResult *result,
                                 convoy_error *err) {
    const convoy_layout *layout = &convoy_trainer_describe(trainer)->layout;
    const convoy_profile_row *rows;
    int node_count;
    double peak_flops, peak_bandwidth;
    CVY_TRY(convoy_trainer_profile(trainer, &rows, &node_count, err));
    CVY_TRY(convoy_trainer_measure_peak(trainer, &peak_flops, err));
    CVY_TRY(convoy_trainer_measure_bandwidth(trainer, &peak_bandwidth, err));
    ProfileLine *nodes = calloc(2 * (size_t)node_count + 1, sizeof *nodes);
    if (!nodes)
        return CVY_OUT_OF_MEMORY(err);
    int workers = layout->replicas * layout->stage_count / layout->ranks;
    Profile profile = {call, (double)result->times.steps, 0, peak_flops / workers, peak_bandwidth / workers};
    for (int i = 0; i < node_count; i++) {
        nodes[i] = (ProfileLine){rows[i], convoy_trainer_profile_traffic(trainer, i)};
        profile.seconds += rows[i].seconds;
    }
    ProfileLine *ops = nodes + node_count;
    int op_count = sum_by_op(nodes, node_count, ops);

    bool by_launch = strncmp(layout->device, "cuda", 4) == 0;
    cvy_json_begin_object(&call->result, "profile");
    report_table(&profile, "ops", "op", ops, op_count, op_count);
    report_table(&profile, "nodes", by_launch ? "slowest launches [kernel]" : "slowest nodes [kernel]", nodes,
                 node_count, PRINTED_NODES);
    report_whole_step(call, layout, &result->times, peak_flops);
    if (peak_bandwidth > 0) {
        cvy_json_put_number(&call->result, "peak_bytes_per_second", peak_bandwidth * layout->ranks);
        cvy_print(
            &call->console,
            "Memory: a large copy moves %.0f GB/s (measured); a row's bytes are counted, each operand once\n",
            profile.peak_bandwidth * 1e-9);
    }
    cvy_json_end_object(&call->result);
    free(nodes);
    return CONVOY_OK;
}
