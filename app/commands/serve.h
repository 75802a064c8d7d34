#pragma once

#include "commands/command.h"

extern const Command cvy_command_data_serve;

/* --fake-location zmq-serve: pushes one made-up batch to ipc://testpipe until a signal, or --steps times. */
convoy_status cvy_serve_fake(Invocation *call, convoy_error *err);
