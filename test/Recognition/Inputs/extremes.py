"""Prints a graph that is far past what any model needs. Usage: extremes.py NAME"""

import sys

from expand import expand

VISIBLE = "%visible = arith.cmpi sle, %j, %i : index\n"


def steps(count, line):
    return "".join(line.format(n=n + 1, last=n) + "\n" for n in range(count))


def long_body():
    body = "%t0 = arith.negf %s : f32\n" + steps(100_000, "%t{n} = math.sin %t{last} : f32")
    return expand("main", 7, 7, "", body + "%x = arith.negf %t100000 : f32")[0]


def long_chain():
    kind = "tensor<2x2x7x7xf32>"
    chain = steps(
        100_000,
        f"%t{{n}} = linalg.tanh ins(%t{{last}} : {kind}) outs(%scores_empty : {kind}) -> {kind}",
    )
    text = expand("main", 7, 7, "", "%x = arith.negf %s : f32")[0]
    text = text.replace("%logits = ", "%t0 = ").replace("ins(%logits", "ins(%t100000")
    return text.replace("  %p = ", chain + "  %p = ")


def opaque_call():
    kind = "tensor<2x2x7x7xf32>"
    text = expand("main", 7, 7, "", "%x = arith.negf %s : f32")[0]
    text = text.replace("%logits = ", "%t0 = ")
    call = f"  %logits = func.call @elsewhere(%t0) : ({kind}) -> {kind}\n"
    declaration = f"func.func private @elsewhere({kind}) -> {kind}\n"
    return declaration + text.replace("  %p = ", call + "  %p = ")


def stored_mask_by_head():
    """A stored mask for every other head. Over all heads it would be a table of 2^30 elements."""
    length, heads = 512, 4096
    bits = "".join("01" if j <= i and j % 7 else "00" for i in range(length) for j in range(length))
    stored = f"%stored = arith.constant dense_resource<mask> : tensor<{length}x{length}xi1>"
    body = f"""
        %local = arith.constant dense<{[n % 3 == 0 for n in range(heads)]}> : tensor<{heads}xi1>
        %in_mask = tensor.extract %stored[%i, %j] : tensor<{length}x{length}xi1>
        %is_local = tensor.extract %local[%h] : tensor<{heads}xi1>
        %true = arith.constant true
        %visible = arith.select %is_local, %in_mask, %true : i1
        %x = arith.select %visible, %s, %minus_inf : f32""".lower()
    text = expand("main", length, length, "", body)[0].replace("<2x2x", f"<1x{heads}x")
    text = text.replace("  %logits = ", f"{stored}\n  %logits = ")
    return text + f'{{-# dialect_resources: {{ builtin: {{ mask: "0x04000000{bits}" }} }} #-}}'


def doubling_mask():
    body = VISIBLE + "%key = tensor.extract %valid[%j] : tensor<7xi1>\n"
    body += (
        "%query = tensor.extract %valid[%i] : tensor<7xi1>\n%m0 = arith.xori %visible, %key : i1\n"
    )
    body += steps(
        60,
        "%a{n} = arith.andi %m{last}, %query : i1\n%o{n} = arith.ori %m{last}, %key : i1\n%m{n} = arith.xori %a{n}, %o{n} : i1",
    )
    return expand(
        "main", 7, 7, "%valid: tensor<7xi1>", body + "%x = arith.select %m60, %s, %lowest : f32"
    )[0]


def doubling_bias():
    body = (
        VISIBLE
        + "%term = tensor.extract %bias[%j] : tensor<7xf32>\n%t0 = arith.select %visible, %term, %lowest : f32\n"
    )
    body += steps(60, "%t{n} = arith.addf %t{last}, %t{last} : f32")
    return expand("main", 7, 7, "%bias: tensor<7xf32>", body + "%x = arith.addf %s, %t60 : f32")[0]


def doubling_positions():
    body = "%d = arith.subi %i, %j : index\n%n0 = arith.index_cast %d : index to i64\n%three = arith.constant 3 : i64\n"
    body += steps(
        60,
        "%a{n} = math.absi %n{last} : i64\n%b{n} = arith.maxsi %n{last}, %three : i64\n%n{n} = arith.subi %a{n}, %b{n} : i64",
    )
    body += "%visible = arith.cmpi slt, %n60, %three : i64\n%x = arith.select %visible, %s, %lowest : f32"
    return expand("main", 7, 7, "", body)[0]


def doubling_reads():
    """Each table reads the one before at two new places."""
    kind = "tensor<1024xf32>"
    maps = "affine_map<(n) -> ((3 * n + {n}) mod 1021)>, affine_map<(n) -> ((5 * n + 1) mod 1019)>, affine_map<(n) -> (n)>"
    tables = steps(60, f"""%t{{n}} = linalg.generic {{{{indexing_maps = [{maps}], iterator_types = ["parallel"]}}}}
        ins(%t{{last}}, %t{{last}} : {kind}, {kind}) outs(%t0 : {kind}) {{{{ ^bb0(%x: f32, %y: f32, %z: f32):
        %sum = arith.addf %x, %y : f32 linalg.yield %sum : f32 }}}} -> {kind}""")  # fmt: skip
    body = f"%term = tensor.extract %t60[%j] : {kind}\n%x = arith.addf %s, %term : f32"
    return expand("main", 7, 7, f"%t0: {kind}", body)[0].replace(
        "  %logits = ", tables + "  %logits = "
    )


def huge_window():
    body = VISIBLE + "%reach = arith.constant 4095 : index\n%end = arith.addi %j, %reach : index\n"
    body += "%near = arith.cmpi sle, %i, %end : index\n%both = arith.andi %visible, %near : i1\n"
    return expand("main", 10**9, 10**9, "", body + "%x = arith.select %both, %s, %lowest : f32")[0]


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
