/* What the templates in this folder define, under one name per variant. */
#pragma once

#include "backend/cpu/vector_ops.h"

#define TASK(name) CVY_ISA_SYMBOL(cvy_task_##name)

TeamTask TASK(map), TASK(normalize_image), TASK(bias_grad), TASK(zero);
TeamTask TASK(max_pool), TASK(max_pool_grad), TASK(avg_pool);
TeamTask TASK(bn_table), TASK(bn_grad_apply);
TeamTask TASK(loss), TASK(loss_grad), TASK(sum_squares), TASK(optimizer);
