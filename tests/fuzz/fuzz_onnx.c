/* ONNX files, up to their values and their network as it is stored. */
#include "fuzz/memory_file.h"
#include "models/onnx/onnx.h"
#include "models/stored_graph.h"

enum { MOST_VALUES = 1 << 12 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    MemoryFile input = memory_file(data, size);
    OnnxNetwork network;
    if (cvy_onnx_import(input.path, 0, NULL, &network, NULL) == CONVOY_OK) {
        float values[MOST_VALUES];
        for (int64_t i = 0; i < network.weights->tensors.count; i++)
            if (network.weights->tensors.items[i].count <= MOST_VALUES)
                cvy_tensor_file_read(network.weights, &network.weights->tensors.items[i], values, NULL);
        char *graph = NULL;
        if (cvy_stored_graph_format(network.model, &graph, NULL) != CONVOY_OK)
            abort();
        free(graph);
        convoy_model_destroy(network.model);
        cvy_tensor_file_close(network.weights);
    }
    close(input.descriptor);
    return 0;
}
