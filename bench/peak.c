// Prints the float32 operations a second that all cores reach with nothing but multiply-adds in registers.
#include <omp.h>
#include <stdio.h>

#ifdef __AVX512F__
enum { kLanes = 16 };
#else
enum { kLanes = 8 };
#endif
/// Enough independent sums to fill two pipelines, and few enough for 16 registers.
enum { kSums = 12, kSteps = 10000000, kRounds = 20 };
typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

static volatile float unknown = 0.5F;

static void multiply_and_add(void) {
  const Vector factor = (Vector){0} + unknown;
  Vector sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = factor + (float)i;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + factor;
  }
  volatile Vector kept __attribute__((unused));
  for (int i = 0; i < kSums; ++i) kept = sums[i];
}

int main(void) {
  double fastest = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    const double start = omp_get_wtime();
#pragma omp parallel
    multiply_and_add();
    const double seconds = omp_get_wtime() - start;
    if (seconds < fastest) fastest = seconds;
  }
  printf("%g\n", 2.0 * kLanes * kSums * kSteps * omp_get_max_threads() / fastest);
}
