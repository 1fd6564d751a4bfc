// The one translation unit: nvcc builds the image from it, and a C++ compiler the emulator.
#include "assemble.cuh"
#include "fixed_keys.cuh"
#include "gather.cuh"
#include "radix_select.cuh"
#include "radix_sort.cuh"
#include "scan.cuh"
#include "string_keys.cuh"
#include "ties.cuh"
