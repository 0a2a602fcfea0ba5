"""Drives a step from --flash-page-cache as a careless server would."""

import numpy as np


def serve(step, sequences, seed=0, pages=64):
    """Each sequence's rows of the first result, by the number of tokens so far.

    Sequences join at different steps and get chunks of any size, none included. Pages are handed
    out in no order, and whatever the step must not read is NaN, or names no page.
    """
    random = np.random.default_rng(seed)
    roles = {p.attributes.get("flash.role"): p for p in step.arguments}
    size = roles["key_pool"].shape[2]
    window = int(roles["page_table"].attributes.get("flash.window", 1 << 30))
    is_last = step.results[0].attributes["flash.role"] == "last_tokens"
    pools = [np.empty((pages, *p.shape[1:]), p.dtype) for p in step.arguments if p.in_place]

    def spoil(page):
        for pool in pools:
            pool[page].view(np.uint8)[...] = 0xFF

    free = list(random.permutation(pages))
    for page in free:
        spoil(page)
    table = np.full((len(sequences), max(map(len, sequences)) // size + 2), -1, np.int32)
    lengths = np.zeros(len(sequences), np.int32)
    rows = [{} for _ in sequences]
    for turn in range(10_000):
        live = [b for b, s in enumerate(sequences) if b <= turn and lengths[b] < len(s)]
        if not live and turn >= len(sequences):
            return rows
        tokens, counts = [], []
        for b in live:
            new = sequences[b][lengths[b] :][: random.choice([0, 1, 1, 2, 5, 11])]
            tokens.extend(new)
            counts.append(len(new))
            for entry in range(-(-lengths[b] // size), -(-(lengths[b] + len(new)) // size)):
                table[b, entry] = free.pop()
            lengths[b] += len(new)
        starts = np.cumsum([0, *counts], dtype=np.int32)
        result = step(np.array(tokens, np.int64), starts, table[live], lengths[live], *pools)

        for number, (b, count) in enumerate(zip(live, counts, strict=True)):
            if is_last and count:
                rows[b][lengths[b]] = result[number]
            elif count:
                own = result[starts[number] : starts[number + 1]]
                rows[b] |= dict(enumerate(own, lengths[b] - count + 1))
            for entry in range(max(0, lengths[b] - window) // size):
                if table[b, entry] >= 0:
                    spoil(table[b, entry])
                    free.append(table[b, entry])
                    table[b, entry] = -1
    raise AssertionError("the sequences never ended")
