/* Every option, once. Choices stand in the order of the enumerations that they select. */
#include <ctype.h>
#include <string.h>

#include "base/sizes.h"
#include "config/options.h"

enum {
    BENCH = CONVOY_TASK_BENCH,
    TRAIN = CONVOY_TASK_TRAIN,
    EVAL = CONVOY_TASK_EVAL,
    PREDICT = CONVOY_TASK_PREDICT,
    PLAN = CONVOY_TASK_PLAN,
    DATA = CONVOY_TASK_DATA,
    STEPS = BENCH | TRAIN | PLAN,
    JOBS = STEPS | EVAL | PREDICT,
    ALL = JOBS | DATA,

    RANK = OPTION_PER_RANK,
    ONCE = OPTION_NOT_SAVED,
    RUN = OPTION_SHAPES_RUN,
    PATH = OPTION_IS_PATH | OPTION_PER_RANK
};

/* clang-format off */
#define ROW(type, name, values, fallback, least, most, tasks, traits, help) \
    {{name, CONVOY_OPTION_##type, values, fallback, GROUP, tasks, help}, least, most, traits}
#define FLAG(name, tasks, traits, help) ROW(FLAG, name, "", "false", 0, 0, tasks, traits, help)
#define WORD(name, words, fallback, tasks, traits, help) ROW(CHOICE, name, words, fallback, 0, 0, tasks, traits, help)
#define TEXT(name, values, fallback, tasks, traits, help) ROW(TEXT, name, values, fallback, 0, 0, tasks, traits, help)

static const OptionRow rows[] = {
#define GROUP "Model"
    TEXT("model", "NAME", "resnet50", JOBS, 0,
         "resnet18, 34, 50, 101 or 152, resnet50-v1, resnet20 or amoebanetd-LxD; with --weights, theirs"),
    ROW(INTEGER, "classes", "N", NULL, 1, 1e7, JOBS, 0,
        "Classes: in train the data's; elsewhere the weights', else the data's, else 1000"),
    ROW(INTEGER, "image-size", "PIXELS", NULL, 1, 16384, ALL, RUN,
        "Side of the input: the weights', an IDX file's, or the model's usual one"),
    TEXT("weights", "FILE", NULL, JOBS, PATH, "A safetensors file with torchvision's names to start from"),
    FLAG("freeze", STEPS, RUN, "Train only the head; the body and its statistics stay as they are"),
    FLAG("zero-init-residual", STEPS, 0, "Start the last scale of each residual branch at zero"),
    ROW(NUMBER, "head-init-std", "X", NULL, 0, 100, STEPS, 0,
        "Start a new head from a normal distribution of this width, rather than as PyTorch does"),
    ROW(NUMBER, "bn-momentum", "X", "0.1", 1e-9, 1, STEPS, RUN, "Weight of a step in the running statistics"),
#undef GROUP
#define GROUP "Device"
    WORD("device", "auto|cpu|cuda|reference", "auto", JOBS, 0, "auto takes a usable GPU, else the processor"),
    ROW(INTEGERS, "gpu", "0,1", NULL, 0, 1023, JOBS, RANK,
        "The GPU of each replica or stage of a host; name one twice to share it"),
    ROW(INTEGER, "threads", "N", NULL, 1, 1024, JOBS, 0,
        "Threads of each replica or stage; by default they divide the usable cores"),
    WORD("precision", "fp32|tf32|bf16|fp16", "fp32", JOBS, RUN,
         "Of feature maps and convolutions; weights, gradient sums and statistics stay fp32"),
    ROW(NUMBER, "loss-scale", "X", NULL, 1e-9, 1e30, STEPS, 0, "First loss scale: 65536 for fp16, else 1"),
    FLAG("static-loss-scale", STEPS, RUN, "Keep the fp16 loss scale, rather than halving and doubling it"),
    ROW(INTEGER, "loss-scale-interval", "STEPS", "2000", 1, 1e12, STEPS, RUN,
        "Steps without overflow after which the fp16 loss scale doubles"),
    TEXT("isa", "NAME", NULL, JOBS, 0, "CPU kernels, such as avx512, avx2 or portable; the best by default"),
    WORD("convolutions", "auto|own|onednn", "auto", JOBS, 0, "Whose CPU convolution kernels to use"),
    FLAG("no-winograd", JOBS, 0, "Compute 3x3 CPU convolutions directly"),
    FLAG("no-fuse", JOBS, 0, "Turn off fusion, and graph capture on a GPU"),
    FLAG("deterministic", JOBS, 0, "On a GPU, use no timed or nondeterministic convolution engines"),
    ROW(INTEGER, "seed", "N", "0", 0, 9007199254740991.0, ALL, RUN,
        "Fixes the first weights, the sample order and the augmentation"),
#undef GROUP
#define GROUP "Data parallel"
    ROW(INTEGER, "batch", "N", "32", 1, 1 << 20, ALL, RUN, "Images of each replica in a step"),
    ROW(INTEGER, "replicas", "N", "1", 1, 1024, JOBS, RUN, "Replicas in each process"),
    WORD("variable-update", "replicated|parameter_server|horovod|sharded", "replicated", JOBS, 0,
         "How replicas combine their gradients; each way gives the mean"),
    WORD("local-parameter-device", "cpu|gpu", "gpu", STEPS, 0, "Where parameter_server updates the weights"),
    ROW(BYTES, "bucket-size", "SIZE", NULL, 4, 1e15, STEPS, 0, "Gradient bytes that horovod reduces at once"),
    WORD("compression", "none|fp16|bf16", "none", STEPS, RUN, "The type in which horovod sends gradients"),
    ROW(NUMBER, "timeout", "SECONDS", "300", 0.01, 1e8, ALL, RANK, "How long a peer or producer may be silent"),
#undef GROUP
#define GROUP "Pipeline"
    ROW(INTEGER, "stages", "N", "1", 1, 1024, JOBS, 0, "Devices that the layers are divided among"),
    ROW(INTEGER, "stages-per-rank", "N", "1", 1, 1024, JOBS, 0, "Stages in each rank of an MPI job"),
    ROW(INTEGERS, "balance", "16,8", NULL, 1, 1e6, JOBS, 0,
        "Layers of each stage; by default the fastest split that fits"),
    ROW(INTEGER, "chunks", "N", NULL, 1, 1 << 20, JOBS, RUN,
        "Micro-batches of a step: one, or four a stage in a pipeline"),
    WORD("schedule", "1f1b|gpipe", "1f1b", STEPS, 0, "Order of the micro-batches' forward and backward passes"),
    WORD("recompute", "auto|never|except_last|always", "auto", STEPS, 0,
         "Run layers forward again in backward to save memory; auto does the least that fits"),
    ROW(BYTES, "memory-limit", "SIZE", NULL, 1, 1e18, JOBS, 0,
        "For each device, such as 22GiB; a run takes the free memory by default"),
    ROW(INTEGER, "ranks", "N", "1", 1, 1 << 20, PLAN, ONCE, "Plan a job of this many MPI ranks"),
    WORD("largest", "model|batch", NULL, PLAN, ONCE, "Find the largest AmoebaNet-D, or batch, that fits"),
#undef GROUP
#define GROUP "Input"
    TEXT("data", "PATH", NULL, ALL & ~PREDICT, PATH,
         "A folder of class folders, a tar, an IDX images file, or zmq:ENDPOINT"),
    TEXT("val", "PATH", NULL, TRAIN, PATH, "The validation set, scored after each epoch"),
    ROW(NUMBER, "val-split", "FRACTION", NULL, 0, 0.99, TRAIN | EVAL, RUN,
        "Hold out this share of each class of --data for validation"),
    TEXT("val-labels", "PATH", NULL, TRAIN | EVAL | DATA, PATH,
         "Labels of a flat validation set: the ILSVRC devkit or a CSV file"),
    TEXT("labels", "FILE", NULL, ALL, PATH, "Class names, one a line, in index order"),
    WORD("augment", "none|small|imagenet", "imagenet", STEPS | DATA, RUN,
         "Of training images: small shifts and flips, imagenet crops and flips"),
    ROW(NUMBER, "random-erasing", "CHANCE", "0", 0, 1, STEPS | DATA, RUN,
        "Probability that a rectangle of a training image becomes noise"),
    ROW(NUMBER, "crop-fraction", "FRACTION", "0.875", 0.05, 1, ALL, RUN,
        "Share of the shorter side that the central crop keeps"),
    ROW(NUMBERS, "mean", "R,G,B", "0.485,0.456,0.406", -1e3, 1e3, ALL, RUN, "Taken from pixels in [0, 1]"),
    ROW(NUMBERS, "std", "R,G,B", "0.229,0.224,0.225", 1e-6, 1e3, ALL, RUN, "What pixels are then divided by"),
    FLAG("no-shuffle", STEPS | DATA, RUN, "Take samples in byte order of their paths"),
    FLAG("exif-orient", ALL, RUN, "Turn photos upright by their EXIF tag"),
    ROW(INTEGER, "workers", "N", NULL, 1, 1024, ALL, RANK, "Threads that decode images in each process"),
    ROW(INTEGER, "prefetch", "BATCHES", NULL, 1, 65536, ALL, RANK, "Batches prepared ahead of the step"),
    WORD("fake-location", "gpu|cpu|python-queue|python-dataset|zmq-consume|zmq-serve", "gpu", BENCH | PLAN, 0,
         "Where synthetic input comes from; gpu is a constant on the compute device"),
    WORD("input-type", "uint8|float32", "uint8", BENCH | PLAN, 0,
         "Of synthetic or fed images: uint8 is normalized, float32 is used as it comes"),
    FLAG("zmq-connect", STEPS | DATA, RANK, "Connect to the endpoint, rather than binding it"),
    FLAG("bgr", STEPS | DATA, RUN, "Messages hold BGR pixels"),
#undef GROUP
#define GROUP "Optimizer"
    TEXT("recipe", "NAME", NULL, STEPS, 0,
         "goyal, torchvision, mlperf, fashion-mnist or finetune: settings that flags override"),
    WORD("optimizer", "sgd|rmsprop|lars|adamw", "sgd", STEPS, 0, "The update rule"),
    ROW(NUMBER, "lr", "RATE", NULL, 0, 1e38, STEPS, RUN,
        "Learning rate, used as given: 0.1, or 0.01 for rmsprop and 0.001 for adamw"),
    ROW(INTEGER, "lr-batch", "N", NULL, 1, 1e9, STEPS, 0, "Scale the rate by the global batch over N"),
    ROW(NUMBER, "head-lr-factor", "X", "1", 1e-9, 1e9, STEPS, RUN, "The head learns at this multiple of the rate"),
    WORD("lr-schedule", "constant|step|cosine|onecycle|poly", "constant", STEPS, RUN, "How the rate moves"),
    ROW(NUMBERS, "lr-milestones", "30,60", NULL, 0, 1e9, STEPS, RUN,
        "Epochs at which the step schedule lowers the rate; every 30 by default"),
    ROW(NUMBER, "lr-gamma", "FACTOR", "0.1", 0, 1e3, STEPS, RUN, "What the step schedule multiplies by"),
    ROW(NUMBER, "lr-power", "X", "2", 0, 100, STEPS, RUN, "Exponent of the poly schedule"),
    ROW(NUMBER, "lr-end", "RATE", "0", 0, 1e38, STEPS, RUN, "Where the cosine and poly schedules end"),
    ROW(NUMBER, "warmup-epochs", "X", "0", 0, 1e9, STEPS, RUN, "Epochs over which the rate rises"),
    ROW(NUMBER, "warmup-lr", "RATE", "0", 0, 1e38, STEPS, RUN, "Where that rise begins"),
    ROW(NUMBER, "momentum", "X", NULL, 0, 0.999999, STEPS, RUN, "0.9, or 0 for rmsprop; adamw's first beta"),
    FLAG("nesterov", STEPS, RUN, "Nesterov momentum, for sgd"),
    ROW(NUMBER, "alpha", "X", NULL, 0, 1, STEPS, RUN,
        "rmsprop's smoothing (0.99), adamw's second beta (0.999) or lars's trust coefficient (0.001)"),
    ROW(NUMBER, "eps", "X", NULL, 0, 1e3, STEPS, RUN, "Added to the divisor: 1e-8, or 0 for lars"),
    ROW(NUMBER, "weight-decay", "X", "0", 0, 1e3, STEPS, RUN, "L2 penalty; decoupled for adamw"),
    FLAG("no-decay-norm-bias", STEPS, RUN, "Spare batch norm and biases the decay"),
    ROW(NUMBER, "label-smoothing", "X", "0", 0, 1, STEPS, RUN, "Share of the target spread over all classes"),
    ROW(NUMBER, "clip-norm", "X", NULL, 0, 1e38, STEPS, RUN, "Scale gradients down to this total norm"),
#undef GROUP
#define GROUP "Length and output"
    ROW(INTEGER, "epochs", "N", NULL, 1, 1e7, TRAIN | PLAN, RUN, "Passes over the data; 10 without --steps"),
    ROW(INTEGER, "epoch-size", "IMAGES", "1281167", 1, 1e12, STEPS, RUN,
        "What counts as an epoch of a stream or of fed batches"),
    ROW(INTEGER, "steps", "N", NULL, 1, 1e12, STEPS | DATA, 0,
        "Steps to run; beside --epochs it stops early, and the schedule still spans the epochs"),
    ROW(INTEGER, "warmup", "STEPS", "3", 0, 1e9, BENCH | PLAN | DATA, 0, "Untimed steps before the timed ones"),
    ROW(NUMBER, "target-top1", "FRACTION", NULL, 0, 1, TRAIN, 0,
        "Stop at this validation accuracy, such as 0.759, and report the time to it"),
    TEXT("out", "DIR", NULL, TRAIN, RANK | ONCE, "Folder for the model, checkpoint, settings and metrics"),
    ROW(INTEGER, "checkpoint-every", "STEPS", NULL, 1, 1e12, TRAIN, 0,
        "By default after epochs, and every ten minutes"),
    FLAG("resume", TRAIN, ONCE, "Continue from the checkpoint in --out, if there is one"),
    TEXT("settings", "FILE", NULL, JOBS, RANK | ONCE, "Take options from a file, such as a run's settings.txt"),
    TEXT("trace", "FILE", NULL, STEPS, ONCE, "Write a timeline that Perfetto opens"),
    FLAG("profile", BENCH | PLAN, ONCE, "Time every op"),
#undef GROUP
};
/* clang-format on */

_Static_assert(CVY_COUNT_OF(rows) <= OPTION_CAPACITY, "raise OPTION_CAPACITY");

const OptionRow *cvy_option_row(int index) {
    return index >= 0 && index < CVY_COUNT_OF(rows) ? &rows[index] : NULL;
}

static char fold(char letter) {
    return letter == '_' ? '-' : letter;
}

int cvy_option_index(const char *name) {
    for (int i = 0; name && i < CVY_COUNT_OF(rows); i++) {
        const char *known = rows[i].option.name, *given = name;
        for (; *known && *known == fold(*given); given++)
            known++;
        if (!*known && !*given)
            return i;
    }
    return -1;
}

const convoy_option *convoy_option_at(int index) {
    const OptionRow *row = cvy_option_row(index);
    return row ? &row->option : NULL;
}

const convoy_option *convoy_option_find(const char *name) {
    return convoy_option_at(cvy_option_index(name));
}

enum { LONGEST_NAME = 48 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)fold(a)) == tolower((unsigned char)fold(b));
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int64_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = cvy_min(cvy_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                                 cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                cost[i][j] = cvy_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return (int)cost[a_length][b_length];
}

enum { TOO_FAR = 1000 };

/* A slip of the fingers ranks before a name that holds the other, as "batch-size" holds "batch". */
static int remoteness(const char *given, const char *known) {
    int given_length = (int)strlen(given), known_length = (int)strlen(known);
    if (given_length > LONGEST_NAME || known_length > LONGEST_NAME)
        return TOO_FAR;
    int distance = edit_distance(given, given_length, known, known_length);
    if (distance <= (given_length < 5 ? 1 : 2))
        return distance;
    if (cvy_min(given_length, known_length) >= 3 && (strstr(given, known) || strstr(known, given)))
        return 10 + distance;
    return distance <= 1 + given_length / 4 ? 100 + distance : TOO_FAR;
}

const char *convoy_option_nearest(const char *name, unsigned tasks, const char *const *others) {
    static const char *const synonyms[][2] = {
        {"learning-rate", "lr"}, {"output", "out"},          {"arch", "model"},       {"wd", "weight-decay"},
        {"dataset", "data"},     {"num-workers", "workers"}, {"num-epochs", "epochs"}};
    const char *best = NULL;
    int least = TOO_FAR;
    for (int i = 0; i < CVY_COUNT_OF(rows); i++) {
        const convoy_option *option = &rows[i].option;
        int distance = remoteness(name, option->name);
        for (int j = 0; j < CVY_COUNT_OF(synonyms); j++)
            if (strcmp(synonyms[j][1], option->name) == 0 && remoteness(name, synonyms[j][0]) == 0)
                distance = 0;
        if ((option->tasks & tasks) && distance < least) {
            least = distance;
            best = option->name;
        }
    }
    for (; others && *others; others++)
        if (remoteness(name, *others) < least) {
            least = remoteness(name, *others);
            best = *others;
        }
    return best;
}
