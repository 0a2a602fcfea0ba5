"""Finds the size of each axis from the shapes of query, key, value and the tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._buffer import Buffer

Buffers = Mapping[str, Buffer]


def _shape(buffer: Buffer, *axes: str) -> tuple[int, ...]:
    if len(buffer.shape) != len(axes):
        raise ValueError(f"{buffer.name} must be [{', '.join(axes)}], but is {list(buffer.shape)}")
    return buffer.shape


def _sequences(starts: Buffer) -> int:
    (entries,) = _shape(starts, "batch + 1")
    if entries == 0:
        raise ValueError(f"{starts.name} must be [batch + 1], but is empty")
    return entries - 1


def _check_batch(params: Any, name: str, batch: int) -> None:
    if batch != params.batch:
        raise ValueError(f"{name} has {batch} sequences but query has {params.batch}")


def _measure_queries(p: Any, buffers: Buffers, longest: int | None) -> None:
    query = buffers["query"]
    if "query_starts" in buffers:
        p.query_tokens, p.query_heads, p.key_width = _shape(query, "tokens", "heads", "width")
        p.batch = _sequences(buffers["query_starts"])
        p.query_length = p.query_tokens if longest is None else longest
    elif longest is not None:
        raise ValueError("max_query_length needs query_starts")
    else:
        shape = _shape(query, "batch", "heads", "queries", "width")
        p.batch, p.query_heads, p.query_length, p.key_width = shape


def _measure_pages(p: Any, buffers: Buffers, longest: int | None) -> None:
    if "key_starts" in buffers:
        raise ValueError("keys cannot be both paged and packed by key_starts")
    if not ("page_table" in buffers and "key_lengths" in buffers):
        raise ValueError("page_table and key_lengths must be given together")
    p.page_count, _, p.page_size, _ = _shape(buffers["key"], "pages", "KV heads", "slots", "width")
    rows, pages = _shape(buffers["page_table"], "batch", "pages")
    _check_batch(p, "page_table", rows)
    _check_batch(p, "key_lengths", _shape(buffers["key_lengths"], "batch")[0])
    p.key_length = pages * p.page_size if longest is None else longest
    if p.key_length > pages * p.page_size:
        raise ValueError(
            f"max_key_length is {p.key_length} but a row of page_table holds only "
            f"{pages} pages of {p.page_size}"
        )


def _measure_keys(p: Any, buffers: Buffers, longest: int | None) -> None:
    key, value = buffers["key"], buffers["value"]
    if "page_table" in buffers or "key_lengths" in buffers:
        _measure_pages(p, buffers, longest)
    elif "key_starts" in buffers:
        p.key_tokens, _, _ = _shape(key, "tokens", "KV heads", "width")
        _check_batch(p, "key_starts", _sequences(buffers["key_starts"]))
        p.key_length = p.key_tokens if longest is None else longest
    elif longest is not None:
        raise ValueError("max_key_length needs key_starts or page_table")
    else:
        batch, _, p.key_length, _ = _shape(key, "batch", "KV heads", "keys", "width")
        _check_batch(p, "key", batch)

    if key.shape[-1] != p.key_width:
        raise ValueError(f"key has width {key.shape[-1]} but query has {p.key_width}")
    if value.shape[:-1] != key.shape[:-1]:
        raise ValueError(
            f"value is {list(value.shape)} but key is {list(key.shape)}; "
            "only their widths may differ"
        )
    p.kv_heads, p.value_width = key.shape[1], value.shape[-1]


def measure(params: Any, buffers: Buffers, settings: Mapping[str, Any]) -> dict[str, int]:
    """Sets the sizes in `params`, and returns them under the table's names for their axes."""
    _measure_queries(params, buffers, settings.get("max_query_length"))
    _measure_keys(params, buffers, settings.get("max_key_length"))
    return {
        "b": params.batch,
        "h": params.query_heads,
        "g": params.kv_heads,
        "i": params.query_length,
        "j": params.key_length,
        "d": params.key_width,
        "dv": params.value_width,
        "b+1": params.batch + 1,
        "pages": buffers["page_table"].shape[1] if "page_table" in buffers else 0,
        "2": 2,
    }


def describe(axes: Sequence[str]) -> str:
    """Spells the axes of an operand that broadcasts, for a message."""
    words = {"b": "batch", "h": "heads", "g": "KV heads", "i": "queries", "j": "keys"}
    return f"[{', '.join(words.get(axis, axis) for axis in axes)}]"
