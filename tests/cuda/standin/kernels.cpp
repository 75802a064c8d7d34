/* The shipped kernels, compiled for the host. */
#include "backend/cuda/kernels/loss.cu"
#include "backend/cuda/kernels/map.cu"
#include "backend/cuda/kernels/norm.cu"
#include "backend/cuda/kernels/pool.cu"
#include "backend/cuda/kernels/reduce.cu"
#include "backend/cuda/kernels/update.cu"
