"""What a user can ask of the bridge, in either framework."""

from dataclasses import dataclass

from .._library import choose, is_available

_CARDS = (120, 100, 90, 89, 86, 80, 75)


@dataclass(frozen=True)
class Options:
    padded_rows: str = "keep"
    strict: bool = False
    kernels: str = "flash"

    def __post_init__(self) -> None:
        choose("padded_rows", self.padded_rows, ("keep", "zero"))
        choose("kernels", self.kernels, ("flash", "native"))
        if not isinstance(self.strict, bool):
            raise TypeError(f"strict must be True or False, but is {self.strict!r}")


def card_target(major: int, minor: int) -> str | None:
    """The target whose kernels a CUDA card of this compute capability runs, if there are any."""
    fitting = [f"sm_{card}" for card in _CARDS if card <= 10 * major + minor]
    return fitting[0] if fitting and is_available("cuda") else None
