#include "models/zoo/blocks.h"

#include "base/sizes.h"

convoy_tensor cvy_zoo_unit(convoy_model *model, Name name, convoy_tensor x, ConvUnit unit) {
    int kernel = unit.kernel ? unit.kernel : 1;
    x = convoy_model_conv_with(model, cvy_name("%s.0", name.text).text, x, unit.channels,
                               convoy_window_centered(kernel, kernel, unit.stride ? unit.stride : 1),
                               (convoy_conv_options){.groups = unit.groups});
    x = convoy_model_batch_norm_with(model, cvy_name("%s.1", name.text).text, x,
                                     unit.epsilon > 0 ? unit.epsilon : 1e-5);
    return unit.activation ? convoy_model_activation(model, x, unit.activation) : x;
}

convoy_tensor cvy_zoo_pointwise(convoy_model *model, Name name, convoy_tensor x, int64_t channels) {
    return convoy_model_conv_with(model, name.text, x, channels, convoy_window_centered(1, 1, 1),
                                  (convoy_conv_options){.has_bias = true});
}

convoy_tensor cvy_zoo_excite(convoy_model *model, Name name, convoy_tensor x, int64_t squeezed,
                             const char *activation, const char *gate) {
    convoy_tensor y = convoy_model_global_avg_pool(model, x);
    y = cvy_zoo_pointwise(model, cvy_name("%s.fc1", name.text), y, squeezed);
    y = convoy_model_activation(model, y, activation);
    y = cvy_zoo_pointwise(model, cvy_name("%s.fc2", name.text), y, convoy_model_channels(model, x));
    return convoy_model_scale(model, x, convoy_model_activation(model, y, gate));
}

int cvy_zoo_round_channels(double channels) {
    int rounded = (int)cvy_max(8, (int)(channels + 4) / 8 * 8);
    return rounded < 0.9 * channels ? rounded + 8 : rounded;
}
