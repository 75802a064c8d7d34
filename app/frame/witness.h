/* When a rank is killed, MPICH's launcher ends all the others at once and does not say which it was. So under
 * that launcher each rank leaves a sleeping child, which reports its parent's sudden death. */
#pragma once

#include <sys/types.h>

/* Call it from the main thread, before MPI starts. 0 where there is no witness. */
pid_t cvy_witness_start(void);
/* Before an orderly exit. */
void cvy_witness_dismiss(pid_t witness);
