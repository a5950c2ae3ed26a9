#define FAULTY 0
#include "kernels.cu"
