/* Named settings, in the form of a settings file. Each rate holds for a global batch of `lr-batch`. */
#include <stddef.h>

#include "base/sizes.h"
#include "convoy/options.h"

static const convoy_recipe recipes[] = {
    {"goyal", "ResNet-50 on ImageNet with large batches, after Goyal et al. (2017)",
     "epochs = 90\n"
     "batch = 32\n"
     "lr = 0.1\n"
     "lr-batch = 256\n"
     "lr-schedule = step\n"
     "lr-milestones = 30,60,80\n"
     "warmup-epochs = 5\n"
     "warmup-lr = 0.1\n"
     "nesterov = true\n"
     "weight-decay = 1e-4\n"
     "no-decay-norm-bias = true\n"
     "zero-init-residual = true\n"
     "head-init-std = 0.01\n"},
    {"torchvision", "ResNet-50 on ImageNet, as torchvision's IMAGENET1K_V1 weights were trained",
     "epochs = 90\n"
     "batch = 32\n"
     "lr = 0.1\n"
     "lr-batch = 256\n"
     "lr-schedule = step\n"
     "lr-milestones = 30,60\n"
     "weight-decay = 1e-4\n"},
    {"torchvision-v2", "ResNet-50 on ImageNet, as torchvision's IMAGENET1K_V2 weights were trained",
     "epochs = 600\n"
     "batch = 128\n"
     "image-size = 176\n"
     "crop-fraction = 0.9655\n"
     "lr = 0.5\n"
     "lr-batch = 1024\n"
     "lr-schedule = cosine\n"
     "warmup-epochs = 5\n"
     "warmup-lr = 0.005\n"
     "weight-decay = 2e-5\n"
     "no-decay-norm-bias = true\n"
     "label-smoothing = 0.1\n"
     "augment = trivial\n"
     "random-erasing = 0.1\n"
     "mixup = 0.2\n"
     "cutmix = 1\n"
     "ema = 0.999966\n"},
    {"mlperf", "ResNet-50 on ImageNet with LARS, after MLPerf's reference at batch 3264",
     "epochs = 37\n"
     "optimizer = lars\n"
     "lr = 10.5\n"
     "lr-batch = 3264\n"
     "lr-schedule = poly\n"
     "lr-end = 1e-4\n"
     "warmup-epochs = 2\n"
     "weight-decay = 5e-5\n"
     "no-decay-norm-bias = true\n"
     "label-smoothing = 0.1\n"
     "head-init-std = 0.01\n"},
    {"fashion-mnist", "ResNet-20 on Fashion-MNIST in three epochs",
     "model = resnet20\n"
     "epochs = 3\n"
     "batch = 128\n"
     "lr = 0.15\n"
     "lr-batch = 128\n"
     "lr-schedule = onecycle\n"
     "nesterov = true\n"
     "weight-decay = 5e-4\n"
     "label-smoothing = 0.1\n"
     "augment = small\n"
     "mean = 0.286\n"
     "std = 0.353\n"},
    {"finetune", "Published `weights` on a few folders of one's own photos",
     "epochs = 10\n"
     "batch = 16\n"
     "optimizer = adamw\n"
     "lr = 3e-4\n"
     "lr-batch = 16\n"
     "lr-schedule = cosine\n"
     "warmup-epochs = 0.5\n"
     "weight-decay = 0.01\n"
     "no-decay-norm-bias = true\n"
     "head-lr-factor = 30\n"
     "head-init-std = 0.001\n"
     "exif-orient = true\n"},
};

const convoy_recipe *convoy_recipe_at(int index) {
    return index >= 0 && index < CVY_COUNT_OF(recipes) ? &recipes[index] : NULL;
}
