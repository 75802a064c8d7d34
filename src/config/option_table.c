/* Every option, once, with its field in a Config. Choices stand in the order of the enumerations that they
 * select. */
#include "base/sizes.h"
#include "config/config.h"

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
    HERE = OPTION_FITS_MACHINE,
    RUN = OPTION_SHAPES_RUN,
    PATH = OPTION_IS_PATH | OPTION_PER_RANK
};

/* clang-format off */
#define FIELD(field) \
    _Generic(((Config *)0)->field, bool: FIELD_FLAG, int: FIELD_INT, unsigned: FIELD_INT, int64_t: FIELD_INT64, \
             double: FIELD_NUMBER, const char *: FIELD_TEXT, NumberList: FIELD_LIST), offsetof(Config, field)
#define ROW(type, name, field, values, fallback, least, most, tasks, traits, help) \
    {{name, CONVOY_OPTION_##type, values, fallback, GROUP, tasks, help}, least, most, traits, FIELD(field)}
#define FLAG(name, field, ...) ROW(FLAG, name, field, "", "false", 0, 0, __VA_ARGS__)
#define WORD(name, field, words, fallback, ...) ROW(CHOICE, name, field, words, fallback, 0, 0, __VA_ARGS__)
#define TEXT(name, field, values, fallback, ...) ROW(TEXT, name, field, values, fallback, 0, 0, __VA_ARGS__)

static const OptionRow rows[] = {
#define GROUP "Model"
    TEXT("model", model, "NAME", "resnet50", JOBS, 0,
         "One that `convoy models` lists, or FILE.onnx; with `weights`, theirs"),
    ROW(INTEGER, "classes", classes, "N", NULL, 1, 1e7, JOBS, 0,
        "Classes: in train the data's; elsewhere the weights', else the data's, else 1000"),
    ROW(INTEGER, "image-size", image_size, "PIXELS", NULL, 1, 16384, ALL, RUN,
        "Side of the input: the weights', an IDX file's, or the model's usual one"),
    TEXT("weights", weights, "FILE", NULL, JOBS, PATH, "Safetensors, .pth, .pt or .ckpt, or a timm or transformers folder"),
    FLAG("freeze", freeze, STEPS, RUN, "Train only the head; the body and its statistics stay as they are"),
    FLAG("zero-init-residual", zero_init_residual, STEPS, 0, "Start the last scale of each residual branch at zero"),
    ROW(NUMBER, "head-init-std", head_init_std, "X", NULL, 0, 100, STEPS, 0,
        "Start a new head from a normal distribution of this width, rather than as PyTorch does"),
    ROW(NUMBER, "bn-momentum", bn_momentum, "X", "0.1", 1e-9, 1, STEPS, RUN,
        "Weight of a step in the running statistics, unless the model has its own"),
    ROW(NUMBER, "dropout", dropout, "P", NULL, 0, 0.99, STEPS, RUN, "In place of the model's own dropout; 0 turns it off"),
    ROW(NUMBER, "drop-path", drop_path, "P", NULL, 0, 0.99, STEPS, RUN,
        "What the model's stochastic depth rises to; 0 turns it off"),
#undef GROUP
#define GROUP "Device"
    WORD("device", device, "auto|cpu|cuda|reference", "auto", JOBS, HERE,
         "auto takes a usable GPU, else the processor"),
    ROW(INTEGERS, "gpu", gpu, "0,1", NULL, 0, 1023, JOBS, RANK,
        "The GPU of each replica or stage of a host; name one twice to share it"),
    ROW(INTEGER, "threads", threads, "N", NULL, 1, 1024, JOBS, HERE,
        "Threads of each replica or stage; by default they divide the usable cores"),
    WORD("precision", precision, "fp32|tf32|bf16|fp16", "fp32", JOBS, RUN,
         "Of feature maps and convolutions; weights, gradient sums and statistics stay fp32"),
    ROW(NUMBER, "loss-scale", loss_scale, "X", NULL, 1e-9, 1e30, STEPS, 0, "First loss scale: 65536 for fp16, else 1"),
    FLAG("static-loss-scale", static_loss_scale, STEPS, RUN,
         "Keep the fp16 loss scale, rather than halving and doubling it"),
    ROW(INTEGER, "loss-scale-interval", loss_scale_interval, "STEPS", "2000", 1, 1e12, STEPS, RUN,
        "Steps without overflow after which the fp16 loss scale doubles"),
    TEXT("isa", isa, "NAME", NULL, JOBS, 0, "CPU kernels, such as avx512, avx2 or portable; the best by default"),
    WORD("convolutions", convolutions, "auto|own|onednn", "auto", JOBS, 0, "Whose CPU convolution kernels to use"),
    FLAG("no-winograd", no_winograd, JOBS, 0, "Compute 3x3 CPU convolutions directly"),
    FLAG("no-fuse", no_fuse, JOBS, 0, "Turn off fusion, and graph capture on a GPU"),
    FLAG("deterministic", deterministic, JOBS, 0, "On a GPU, use no timed or nondeterministic convolution engines"),
    FLAG("no-graph", no_graph, JOBS, 0, "On a GPU, launch every kernel anew, and replay no CUDA graph"),
    FLAG("no-engine-timing", no_engine_timing, JOBS, 0, "Take cuDNN's first engine for each convolution"),
    FLAG("no-nccl", no_nccl, JOBS, 0, "Connect GPUs by plain copies, and ranks through host memory"),
    WORD("plain-kernels", plain_kernels, "none|maps|pools|all", "none", JOBS, 0,
         "Tuned GPU kernels that give way to their plain siblings"),
    ROW(INTEGER, "seed", seed, "N", "0", 0, 9007199254740991.0, ALL, RUN,
        "Fixes the first weights, the sample order and the augmentation"),
#undef GROUP
#define GROUP "Data parallel"
    ROW(INTEGER, "batch", batch, "N", "32", 1, 1 << 20, ALL, RUN, "Images of each replica in a step"),
    ROW(INTEGER, "replicas", replicas, "N", "1", 1, 1024, JOBS, RUN, "Replicas in each process"),
    WORD("variable-update", variable_update, "replicated|parameter_server|horovod|sharded", "replicated", JOBS, 0,
         "How replicas combine their gradients; each way gives the mean"),
    WORD("local-parameter-device", local_parameter_device, "cpu|gpu", "gpu", STEPS, 0,
         "Where parameter_server updates the weights"),
    ROW(BYTES, "bucket-size", bucket_size, "SIZE", NULL, 4, 1e15, STEPS, 0,
        "Gradient bytes that horovod reduces at once"),
    WORD("compression", compression, "none|fp16|bf16", "none", STEPS, RUN, "The type in which horovod sends gradients"),
    FLAG("sync-bn", sync_bn, STEPS, RUN, "Batch norm takes its statistics over all replicas"),
    ROW(NUMBER, "timeout", timeout, "SECONDS", "300", 0.01, 1e8, ALL, RANK,
        "How long a peer or producer may be silent"),
#undef GROUP
#define GROUP "Pipeline"
    ROW(INTEGER, "stages", stages, "N", "1", 1, 1024, JOBS, 0, "Devices that the layers are divided among"),
    ROW(INTEGER, "stages-per-rank", stages_per_rank, "N", "1", 1, 1024, JOBS, 0, "Stages in each rank of an MPI job"),
    ROW(INTEGER, "virtual-stages", virtual_stages, "N", NULL, 1, MAX_VIRTUAL_STAGES, JOBS, HERE,
        "Runs of layers on each device under `schedule=interleaved`: 2"),
    ROW(INTEGERS, "balance", balance, "16,8|measured", NULL, 1, 1e6, JOBS, 0,
        "Layers of each stage; by default the fastest split that fits, by estimated or measured times"),
    ROW(INTEGER, "chunks", chunks, "N", NULL, 1, 1 << 20, JOBS, RUN,
        "Micro-batches of a step: one, or four a stage in a pipeline; train keeps 8 images in each"),
    WORD("schedule", schedule, "1f1b|gpipe|zero-bubble|interleaved|zbv|auto", "1f1b", STEPS, HERE,
         "Order of the micro-batches' passes; auto takes the fastest in a simulation"),
    WORD("recompute", recompute, "auto|never|except_last|always", "auto", STEPS, 0,
         "Run layers forward again in backward to save memory; auto takes the fastest that fits"),
    WORD("recompute-scope", recompute_scope, "layer|stage|nested", "layer", STEPS, 0,
         "Keep each layer's input, only the stage's, or both in turn; unless given, `recompute=auto` chooses"),
    ROW(BYTES, "memory-limit", memory_limit, "SIZE", NULL, 1, 1e18, JOBS, 0,
        "For each device, such as 22GiB; a run takes the free memory by default"),
    ROW(INTEGER, "ranks", ranks, "N", "1", 1, 1 << 20, PLAN, ONCE, "Plan a job of this many MPI ranks"),
    WORD("largest", largest, "model|batch", NULL, PLAN, ONCE, "Find the largest AmoebaNet-D, or batch, that fits"),
#undef GROUP
#define GROUP "Input"
    TEXT("data", data, "PATH", NULL, ALL & ~PREDICT, PATH,
         "A folder of class folders, a label table, tars, an IDX images file, or zmq:ENDPOINT"),
    TEXT("split", split, "NAME", NULL, ALL & ~PREDICT, 0,
         "The split of `data` to read, or none where its folders only look like splits"),
    TEXT("images", images, "DIR", NULL, ALL & ~PREDICT, PATH, "Where a table's images lie, if not beside it"),
    TEXT("file-column", file_column, "NAME", NULL, ALL & ~PREDICT, 0,
         "A table's column of images: a heading, or a number from 1"),
    TEXT("label-column", label_column, "NAME", NULL, ALL & ~PREDICT, 0,
         "A table's column of classes, or one-hot; in WebDataset, their field or JSON key"),
    TEXT("val", val, "PATH", NULL, TRAIN, PATH, "The validation set, scored after each epoch"),
    ROW(NUMBER, "val-split", val_split, "FRACTION", NULL, 0, 0.99, TRAIN | EVAL, RUN,
        "Hold out this share of each class of `data` for validation"),
    ROW(INTEGER, "split-seed", split_seed, "N", NULL, 0, 9007199254740991.0, TRAIN | EVAL, 0,
        "Fixes which images `val-split` holds out: the weights', else `seed`"),
    WORD("split-rule", split_rule, "by-name|by-count", NULL, TRAIN | EVAL, 0,
         "by-name keeps an image on its side as the set grows; by-count takes exact shares"),
    TEXT("val-labels", val_labels, "PATH", NULL, TRAIN | EVAL | DATA, PATH,
         "Labels of a flat validation set: the ILSVRC devkit or a CSV file"),
    TEXT("labels", labels, "FILE", NULL, ALL, PATH, "Class names, one a line, in index order"),
    WORD("augment", augment, "none|small|imagenet|randaugment|trivial", "imagenet", STEPS | DATA, RUN,
         "Of training images: shifts, crops, or crops and random ops; all flip"),
    WORD("interpolation", interpolation, "bilinear|bicubic", "bilinear", ALL, RUN, "The filter that resizes images"),
    ROW(NUMBER, "random-erasing", random_erasing, "CHANCE", "0", 0, 1, STEPS | DATA, RUN,
        "Probability that a rectangle of a training image becomes noise"),
    ROW(NUMBER, "mixup", mixup, "ALPHA", NULL, 0, 1e3, STEPS, RUN,
        "Blend pairs of images and their labels, in shares from Beta(ALPHA, ALPHA); such as 0.2"),
    ROW(NUMBER, "cutmix", cutmix, "ALPHA", NULL, 0, 1e3, STEPS, RUN,
        "Swap a box between pairs of images; such as 1. With `mixup`, a pair gets either"),
    ROW(NUMBER, "crop-fraction", crop_fraction, "FRACTION", "0.875", 0.05, 1, ALL, RUN,
        "Share of the shorter side that the central crop keeps"),
    ROW(NUMBERS, "mean", mean, "R,G,B", "0.485,0.456,0.406", -1e3, 1e3, ALL, RUN, "Taken from pixels in [0, 1]"),
    ROW(NUMBERS, "std", std, "R,G,B", "0.229,0.224,0.225", 1e-6, 1e3, ALL, RUN, "What pixels are then divided by"),
    FLAG("no-shuffle", no_shuffle, STEPS | DATA, RUN, "Take samples in byte order of their paths"),
    FLAG("exif-orient", exif_orient, ALL, RUN, "Turn photos upright by their EXIF tag"),
    ROW(INTEGER, "workers", workers, "N", NULL, 1, 1024, ALL, RANK | HERE,
        "Threads that decode images in each process"),
    ROW(INTEGER, "prefetch", prefetch, "BATCHES", NULL, 1, 65536, ALL, RANK, "Batches prepared ahead of the step"),
    WORD("fake-location", fake_location, "gpu|cpu|python-queue|python-dataset|zmq-consume|zmq-serve", "gpu", BENCH | PLAN, 0,
         "Where synthetic input comes from; gpu is a constant on the compute device"),
    WORD("input-type", input_type, "uint8|float32", "uint8", BENCH | PLAN, 0,
         "Of synthetic or fed images: uint8 is normalized, float32 is used as it comes"),
    FLAG("zmq-connect", zmq_connect, STEPS | DATA, RANK, "Connect to the endpoint, rather than binding it"),
    FLAG("bgr", bgr, STEPS | DATA, RUN, "Messages hold BGR pixels"),
#undef GROUP
#define GROUP "Optimizer"
    TEXT("recipe", recipe, "NAME", NULL, STEPS, 0,
         "finetune, goyal, torchvision, torchvision-v2, mlperf or fashion-mnist; flags override it"),
    WORD("optimizer", optimizer, "sgd|rmsprop|lars|adamw", "sgd", STEPS, 0, "The update rule"),
    ROW(NUMBER, "lr", lr, "RATE", NULL, 0, 1e38, STEPS, RUN,
        "Learning rate, used as given: 0.1, or 0.01 for rmsprop and 0.001 for adamw"),
    ROW(INTEGER, "lr-batch", lr_batch, "N", NULL, 1, 1e9, STEPS, 0, "Scale the rate by the global batch over N"),
    ROW(NUMBER, "head-lr-factor", head_lr_factor, "X", "1", 1e-9, 1e9, STEPS, RUN,
        "The head learns at this multiple of the rate"),
    WORD("lr-schedule", lr_schedule, "constant|step|cosine|onecycle|poly", "constant", STEPS, RUN,
         "How the rate moves"),
    ROW(NUMBERS, "lr-milestones", lr_milestones, "30,60", NULL, 0, 1e9, STEPS, RUN,
        "Epochs at which the step schedule lowers the rate; every 30 by default"),
    ROW(NUMBER, "lr-gamma", lr_gamma, "FACTOR", "0.1", 0, 1e3, STEPS, RUN, "What the step schedule multiplies by"),
    ROW(NUMBER, "lr-power", lr_power, "X", "2", 0, 100, STEPS, RUN, "Exponent of the poly schedule"),
    ROW(NUMBER, "lr-end", lr_end, "RATE", "0", 0, 1e38, STEPS, RUN, "Where the cosine and poly schedules end"),
    ROW(NUMBER, "warmup-epochs", warmup_epochs, "X", "0", 0, 1e9, STEPS, RUN, "Epochs over which the rate rises"),
    ROW(NUMBER, "warmup-lr", warmup_lr, "RATE", "0", 0, 1e38, STEPS, RUN, "Where that rise begins"),
    ROW(NUMBER, "momentum", momentum, "X", NULL, 0, 0.999999, STEPS, RUN, "0.9, or 0 for rmsprop; adamw's first beta"),
    FLAG("nesterov", nesterov, STEPS, RUN, "Nesterov momentum, for sgd"),
    ROW(NUMBER, "alpha", alpha, "X", NULL, 0, 1, STEPS, RUN,
        "rmsprop's smoothing (0.99), adamw's second beta (0.999) or lars's trust coefficient (0.001)"),
    ROW(NUMBER, "eps", eps, "X", NULL, 0, 1e3, STEPS, RUN, "Added to the divisor: 1e-8, or 0 for lars"),
    ROW(NUMBER, "weight-decay", weight_decay, "X", "0", 0, 1e3, STEPS, RUN, "L2 penalty; decoupled for adamw"),
    FLAG("no-decay-norm-bias", no_decay_norm_bias, STEPS, RUN, "Spare batch norm and biases the decay"),
    ROW(NUMBER, "label-smoothing", label_smoothing, "X", "0", 0, 1, STEPS, RUN,
        "Share of the target spread over all classes"),
    TEXT("class-weights", class_weights, "balanced|FILE", NULL, TRAIN, PATH,
         "Weigh the loss by class: against their sizes, or by rows of name and weight"),
    ROW(NUMBER, "ema", ema, "DECAY", NULL, 0, 0.9999999, STEPS, RUN,
        "Validate and save a moving average of the weights, such as 0.99"),
    ROW(NUMBER, "clip-norm", clip_norm, "X", NULL, 0, 1e38, STEPS, RUN, "Scale gradients down to this total norm"),
#undef GROUP
#define GROUP "Length and output"
    ROW(INTEGER, "epochs", epochs, "N", NULL, 1, 1e7, TRAIN | PLAN, RUN, "Passes over the data; 10 without `steps`"),
    ROW(INTEGER, "epoch-size", epoch_size, "IMAGES", "1281167", 1, 1e12, STEPS, RUN,
        "What counts as an epoch of a stream or of fed batches"),
    ROW(INTEGER, "steps", steps, "N", NULL, 1, 1e12, STEPS | DATA, 0,
        "Steps to run; beside `epochs` it stops early, and the schedule still spans the epochs"),
    ROW(INTEGER, "warmup", warmup, "STEPS", "3", 0, 1e9, BENCH | PLAN | DATA, 0, "Untimed steps before the timed ones"),
    ROW(NUMBER, "target-top1", target_top1, "FRACTION", NULL, 0, 1, TRAIN, 0,
        "Stop at this validation accuracy, such as 0.759, and report the time to it"),
    ROW(INTEGER, "patience", patience, "EPOCHS", NULL, 1, 1e7, TRAIN, 0,
        "Stop after this many epochs without a better validation accuracy"),
    TEXT("out", out, "DIR", NULL, TRAIN, RANK | ONCE, "Folder for the model, checkpoint, settings and metrics"),
    ROW(INTEGER, "checkpoint-every", checkpoint_every, "STEPS", NULL, 1, 1e12, TRAIN, 0,
        "By default after epochs, and every ten minutes"),
    FLAG("resume", resume, TRAIN, ONCE, "Continue from the checkpoint in `out`, if there is one"),
    TEXT("settings", settings, "FILE", NULL, JOBS, RANK | ONCE,
         "Take options from a file, such as a run's settings.txt"),
    TEXT("trace", trace, "FILE", NULL, STEPS, ONCE, "Write a timeline that Perfetto opens"),
    FLAG("profile", profile, BENCH | PLAN, ONCE, "Time every op"),
#undef GROUP
};
/* clang-format on */

_Static_assert(CVY_COUNT_OF(rows) <= OPTION_CAPACITY, "raise OPTION_CAPACITY");

const OptionRow *cvy_option_row(int index) {
    return index >= 0 && index < CVY_COUNT_OF(rows) ? &rows[index] : NULL;
}
