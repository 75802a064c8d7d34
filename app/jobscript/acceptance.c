#include "jobscript/acceptance.h"

#include "base/sizes.h"
#include "jobscript/shell.h"

enum { REPORT_SECONDS = 30, NETWORK_SECONDS = 300, NETWORK_SECONDS_PER_NODE = 2, SILENCE_SECONDS = 60 };

/* clang-format off */
static const char limiter[] =
    "\n# Runs a command until the script is $1 seconds old.\n"
    "limited() {\n"
    "    timeout --kill-after=5 $(($1 > SECONDS + 5 ? $1 - SECONDS : 5)) \"${@:2}\" </dev/null\n"
    "}\n"
    "all_hosts=(\"${hosts[@]}\")\n";

static const char network_test[] =
    "# Runs `suite fabric` on `hosts` for at most a $1-th of the time left. Its verdict comes later.\n"
    "fabric() {\n"
    "    launcher 1\n"
    "    limited $((SECONDS + (network_end - SECONDS) / $1)) \"${launch[@]}\" \"${program[@]}\" suite fabric \\\n"
    "        --timeout \"$silence\" \"${@:2}\" >>\"$records/fabric.log\" 2>&1 || (($? == 3))\n"
    "}\n"
    "# Keeps the hosts that can exchange a message with the one before them or the one after.\n"
    "keep_reachable() {\n"
    "    local ring=(\"${hosts[@]}\") trials=() reached=() i\n"
    "    for i in \"${!ring[@]}\"; do\n"
    "        (hosts=(\"${ring[i - 1]}\" \"${ring[i]}\") && fabric 2 --max-bytes 1K --link-bytes 1K) &\n"
    "        trials+=($!)\n"
    "    done\n"
    "    for i in \"${!ring[@]}\"; do\n"
    "        wait \"${trials[i]}\" && reached[i]=1 && reached[(i + ${#ring[@]} - 1) % ${#ring[@]}]=1\n"
    "    done\n"
    "    hosts=()\n"
    "    for i in \"${!reached[@]}\"; do hosts+=(\"${ring[i]}\"); done\n"
    "}\n"
    "\n# The network is tested among the nodes that left a record.\n"
    "hosts=()\n"
    "for host in \"${all_hosts[@]}\"; do\n"
    "    for record in \"$records/node-${host%%.*}\".*json; do\n"
    "        [[ -e $record ]] && hosts+=(\"$host\") && break\n"
    "    done\n"
    "done\n"
    "tested=${#hosts[@]}\n"
    "if ((tested > 1)) && ! fabric 2 --out \"$records\"; then\n"
    "    keep_reachable\n"
    "    echo \"The network test broke off; ${#hosts[@]} of its $tested nodes can still be reached.\"\n"
    "    if ((${#hosts[@]} > 1)); then\n"
    "        # A node that is cut off blames the others, so the first record may name the wrong one.\n"
    "        ((${#hosts[@]} == tested)) || rm -f -- \"$records/fabric.json\"\n"
    "        fabric 1 --out \"$records\" || true\n"
    "    fi\n"
    "fi\n";

static const char conclusion[] =
    "\"${program[@]}\" \"${report[@]}\" --out \"$records/report.html\" -- \"$records\" 2>/dev/null || true\n"
    "echo \"The records, the logs and report.html are in $records\"\n"
    "\"${program[@]}\" \"${report[@]}\" -- \"$records\"\n";
/* clang-format on */

int64_t cvy_acceptance_network_seconds(const BatchJob *job) {
    return job->nodes > 1 ? NETWORK_SECONDS + NETWORK_SECONDS_PER_NODE * job->nodes : 0;
}

static int64_t network_end(const BatchJob *job) {
    return job->seconds - cvy_min(REPORT_SECONDS, job->seconds / 5);
}

int64_t cvy_acceptance_nodes_end(const BatchJob *job) {
    return network_end(job) - cvy_min(cvy_acceptance_network_seconds(job), job->seconds / 3);
}

static void print_folder(FILE *out, const BatchJob *job, const char *folder) {
    fputs("\n# A new folder, so that no record of an earlier job can stand in for a missing one.\nresults=(",
          out);
    if (folder)
        cvy_shell_word(out, folder);
    else
        fprintf(out, " \"convoy-%s\"", job->scheduler->job_id);
    fprintf(out,
            " )\nmkdir -p -- \"${results[0]}\"\n"
            "records=$(mktemp -d -- \"${results[0]}/job-%s-XXXX\")\n"
            "chmod \"$(umask -S)\" -- \"$records\"\n",
            job->scheduler->job_id);
}

static void print_nodes(FILE *out, const BatchJob *job, bool stages_data) {
    fprintf(out,
            "\n# A launcher for each node, so that one that is dead or hangs costs only its own record.\n"
            "nodes_end=%lld\n"
            "for host in \"${all_hosts[@]}\"; do\n"
            "    (\n"
            "        hosts=(\"$host\")\n%s"
            "        on_each_node sh -c '\"$@\" >\"$0/$(uname -n).log\" 2>&1 || true' \"$records\" \\\n"
            "            \"${program[@]}\" \"${arguments[@]}\" --out \"$records\"\n"
            "    ) &\n"
            "done\n"
            "wait\n",
            (long long)cvy_acceptance_nodes_end(job), stages_data ? "        stage_in\n" : "");
}

static void print_verdict(FILE *out, const BatchJob *job) {
    fputs("\nreport=(report --expect-hosts \"$(IFS=, && echo \"${all_hosts[*]}\")", out);
    for (int64_t i = 0; i < job->nodelist.count; i++)
        fprintf(out, ",%s", job->nodelist.items[i].text);
    fprintf(out, "\" --expect-nodes %d%s", job->nodes, job->nodes > 1 ? " --expect-fabric" : "");
    for (int64_t i = 0; i < job->verdict_flags.count; i += 2) {
        fprintf(out, " --%s", job->verdict_flags.items[i]);
        cvy_shell_word(out, job->verdict_flags.items[i + 1]);
    }
    fprintf(out, ")\n%s", conclusion);
}

void cvy_print_acceptance(FILE *out, const BatchJob *job, const char *folder, bool stages_data) {
    fputs(limiter, out);
    print_folder(out, job, folder);
    print_nodes(out, job, stages_data);
    if (job->nodes > 1)
        fprintf(out, "\nnetwork_end=%lld\nsilence=%d\n%s", (long long)network_end(job),
                (int)cvy_min(SILENCE_SECONDS, job->seconds / 30 + 1), network_test);
    print_verdict(out, job);
}
