// Ranks that run CUDA kernels match the unfused graph on one rank.
// REQUIRES: mpi, cuda, runner
// RUN: %mpirun -n 2 flash-sim --arch sm_80 -- flash-run -O0 --device cuda %s --seed 1 --check

!x = tensor<2x5x3x4xf16>
!lse = tensor<2x3x5xf32>
!bias = tensor<2x3x1x5xf32>
!sinks = tensor<3xf32>
func.func @main(%q: !x, %k: !x, %g: !x, %bias: !bias, %sinks: !sinks, %seed: tensor<2xi64>)
    -> (!x, !x, !x, !x, !bias, !sinks) {
  %out, %lse = flash.attention %q, %k, %k layout<bshd> bias(%bias : !bias) sinks(%sinks : !sinks)
      dropout(0.3, seed %seed : tensor<2xi64>) : !x, !x, !x -> !x, !lse
  %d:5 = flash.attention_grad %q, %k, %k layout<bshd> saved(%out, %lse : !x, !lse) grad_output(%g : !x)
      bias(%bias : !bias) sinks(%sinks : !sinks) dropout(0.3, seed %seed : tensor<2xi64>)
      : !x, !x, !x -> !x, !x, !x, !bias, !sinks
  return %out, %d#0, %d#1, %d#2, %d#3, %d#4 : !x, !x, !x, !x, !bias, !sinks
}
