/* Pushes batches in the zmq_ops format, with nothing but libzmq: horizontal against vertical stripes.
 *
 *     cc examples/zmq_producer.c -lzmq -o zmq_producer && ./zmq_producer ipc://batches &
 *     convoy train --data zmq:ipc://batches --model resnet20 --image-size 16 --batch 16 \
 *         --classes 2 --steps 50
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

enum { SIZE = 16, BATCH = 16, TF_INT32 = 3, TF_UINT8 = 4 };

static uint8_t *append(uint8_t *out, const void *data, size_t size_bytes) {
    memcpy(out, data, size_bytes);
    return out + size_bytes;
}

/* Fields are little-endian, as this host is, and have no padding. */
static uint8_t *append_tensor(uint8_t *out, int32_t dtype, int32_t rank, const int32_t *dims,
                              const void *data, int64_t size_bytes) {
    out = append(out, &dtype, sizeof dtype);
    out = append(out, &rank, sizeof rank);
    out = append(out, dims, (size_t)rank * sizeof *dims);
    out = append(out, &size_bytes, sizeof size_bytes);
    return append(out, data, (size_t)size_bytes);
}

static int send_batch(void *socket) {
    static uint8_t images[BATCH * SIZE * SIZE * 3];
    static int32_t labels[BATCH];
    for (int i = 0; i < BATCH; i++)
        labels[i] = rand() % 2;
    for (int at = 0; at < (int)sizeof images; at++) {
        int column = at / 3 % SIZE, row = at / (3 * SIZE) % SIZE, label = labels[at / (3 * SIZE * SIZE)];
        images[at] = (uint8_t)((label ? column : row) % 2 * 127 + rand() % 128);
    }

    static uint8_t message[sizeof images + sizeof labels + 64];
    uint8_t *end = append(message, &(int32_t){2}, sizeof(int32_t));
    end = append_tensor(end, TF_UINT8, 4, (int32_t[]){BATCH, SIZE, SIZE, 3}, images, sizeof images);
    end = append_tensor(end, TF_INT32, 1, (int32_t[]){BATCH}, labels, sizeof labels);
    return zmq_send(socket, message, (size_t)(end - message), 0);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: zmq_producer ENDPOINT\n");
        return 2;
    }
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_PUSH);
    /* The stream has no end: this runs until it is killed, and waits whenever the queue is full. */
    if (socket && zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){4}, sizeof(int)) == 0 &&
        zmq_connect(socket, argv[1]) == 0)
        while (send_batch(socket) >= 0) {
        }
    fprintf(stderr, "zmq_producer: %s: %s\n", argv[1], zmq_strerror(zmq_errno()));
    return 1;
}
