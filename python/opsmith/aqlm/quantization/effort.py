"""What ``--effort`` buys."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Effort:
    #: Windows of calibration text.
    windows: int
    #: The beam's width in each round of choosing codes and refitting codebooks.
    widths: tuple[int, ...]
    #: The same for codebooks of 16 entries, where a beam costs far less.
    narrow_widths: tuple[int, ...]
    #: Windows to fine-tune on. With any, gradients also guide the choice of codes.
    tuning_windows: int


EFFORTS = {
    "quick": Effort(8, widths=(2, 4), narrow_widths=(64,), tuning_windows=0),
    "full": Effort(96, widths=(2, 4, 16), narrow_widths=(16, 64), tuning_windows=256),
}
