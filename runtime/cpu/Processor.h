// Whether this x86 processor runs the code that Highway compiles for each of its targets.
#ifndef FLASHRT_CPU_PROCESSOR_H
#define FLASHRT_CPU_PROCESSOR_H

#ifdef __x86_64__
namespace flashrt::cpu {

inline bool hasAvx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
}

inline bool hasAvx512() {
  return hasAvx2() && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw");
}

} // namespace flashrt::cpu
#endif

#endif // FLASHRT_CPU_PROCESSOR_H
