"""What a framework supplies so that ops which the passes made can be evaluated in its terms."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

Array: TypeAlias = (
    Any  # Traced. It takes NumPy's indexing by None, whole slices, integers and arrays.
)
Size: TypeAlias = Any  # An int, or a traced number that takes Python's operators.


class Arrays(Protocol):
    """Elements are named as in MLIR, and `index` is the framework's widest integer."""

    def size(self, x: Array, axis: int) -> Size: ...
    def choose(self, condition: Any, size: Size, other: Size) -> Size: ...
    def full(self, shape: Sequence[Size], number: Any, element: str) -> Array: ...
    def constant(self, numbers: list[Any], element: str) -> Array: ...
    def iota(self, size: Size) -> Array: ...
    def cast(self, x: Array, element: str) -> Array: ...
    def detach(self, x: Array) -> Array: ...
    def reshape(self, x: Array, shape: Sequence[Size]) -> Array: ...
    def transpose(self, x: Array, order: Sequence[int]) -> Array: ...
    def broadcast(self, x: Array, shape: Sequence[Size]) -> Array: ...
    def slice(self, x: Array, axis: int, start: Size, size: Size, step: Size) -> Array: ...
    def update(self, x: Array, part: Array, axis: int, start: Size) -> Array: ...
    def concat(self, parts: Sequence[Array], axis: int) -> Array: ...
    def softmax(self, x: Array, axis: int) -> Array: ...

    def apply(self, function: str, *operands: Array) -> Array:
        """A function with NumPy's name and meaning: element-wise, `matmul` or `where`; `rsqrt` or `erf`."""

    def reduce(self, function: str, x: Array, axes: Sequence[int]) -> Array:
        """`sum`, `amax`, `amin`, `any` or `all`."""

    def require(self, condition: Any, message: str, is_array: bool) -> None:
        """Stops the program unless the condition holds. If it is no array, it is about sizes."""

    def index_tokens(self, valid: Array) -> Sequence[Any]:
        """The results of flash.index_tokens."""

    def attention(
        self,
        operands: Mapping[str, Array],
        settings: Mapping[str, Any],
        captures: Sequence[Array],
        orders: Mapping[str, Sequence[int]],
    ) -> Sequence[Array]:
        """The output and the lse, with the names and layouts of `flashrt.attention`.

        The setting `functions` is the text that functions.py takes, which reads the captures.
        `orders` has, for the query, the key, the value and the output, the transposition from
        that layout to the program's own.
        """
