// One causal attention over 8,192 tokens, for timing one rank beside several.
!x = tensor<1x8192x8x64xf32>
func.func @main(%q: !x, %k: !x, %v: !x) -> !x {
  %out = flash.attention %q, %k, %v layout<bshd> mask<causal> : !x, !x, !x -> !x
  return %out : !x
}
