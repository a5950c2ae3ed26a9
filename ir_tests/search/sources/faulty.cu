#define FAULTY 1
#include "kernels.cu"
