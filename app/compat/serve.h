/* The producer's end of tensorpack's ZeroMQ input. Each runs until a signal, or for --steps batches. */
#pragma once

#include "convoy/data.h"
#include "frame/command.h"

/* Sends the loader's batches, or without a loader `batch` again and again. NULL is ipc://testpipe. */
convoy_status cvy_serve_batches(Invocation *call, const char *endpoint, convoy_loader *loader,
                                convoy_batch batch, convoy_error *err);
convoy_status cvy_serve_made_up(Invocation *call, const char *endpoint, convoy_error *err);
/* --fake-location zmq-serve */
convoy_status cvy_serve_fake(Invocation *call, convoy_error *err);
