"""Prints a graph of a given size. Usage: large.py NAME COUNT"""

import sys

ROW = "tensor<16xf32>"


def steps(count, line):
    return "".join(line.format(n=n + 1, last=n, row=ROW) + "\n" for n in range(count))


def chain(count):
    """Element-wise ops that share one destination."""
    ops = steps(count, "%t{n} = linalg.tanh ins(%t{last} : {row}) outs(%empty : {row}) -> {row}")
    return f"""func.func @main(%t0: {ROW}) -> {ROW} {{
      %empty = tensor.empty() : {ROW}
      {ops} return %t{count} : {ROW}
    }}"""


def body(count):
    """One op whose body holds `count` ops, with its yield."""
    ops = steps(count - 1, "%t{n} = math.sin %t{last} : f32")
    return f"""func.func @main(%x: {ROW}) -> {ROW} {{
      %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
          outs(%x : {ROW}) {{
      ^body(%t0: f32):
        {ops} linalg.yield %t{count - 1} : f32
      }} -> {ROW}
      return %y : {ROW}
    }}"""


def calls(count):
    """Each function calls the one before twice."""
    functions = steps(
        count,
        """func.func private @f{n}(%x: f32) -> f32 {{
          %y = call @f{last}(%x) : (f32) -> f32
          %z = call @f{last}(%y) : (f32) -> f32
          return %z : f32
        }}""",
    )
    return f"""func.func private @f0(%x: f32) -> f32 {{ %y = math.sin %x : f32 return %y : f32 }}
      {functions}
      func.func @main(%x: f32) -> f32 {{ %y = call @f{count}(%x) : (f32) -> f32 return %y : f32 }}"""


print(globals()[sys.argv[1]](int(sys.argv[2])))
