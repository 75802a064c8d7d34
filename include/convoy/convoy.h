/* convoy: trains and benchmarks convolutional networks. This header brings in the whole API.
 *
 * A call that can fail returns a status and fills `err`, which may be NULL. Each `_create` pairs with a
 * `_destroy` that accepts NULL. Arguments are borrowed unless a comment says otherwise. The library never
 * prints, never exits and keeps no global state. */
#ifndef CONVOY_H
#define CONVOY_H

#include "convoy/cluster.h"
#include "convoy/data.h"
#include "convoy/model.h"
#include "convoy/options.h"
#include "convoy/plan.h"
#include "convoy/self_test.h"
#include "convoy/sender.h"
#include "convoy/status.h"
#include "convoy/system.h"
#include "convoy/trainer.h"

#endif
