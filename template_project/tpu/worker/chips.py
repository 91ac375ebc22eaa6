"""What libtpu calls each board."""

from __future__ import annotations

from typing import NamedTuple


class Chip(NamedTuple):
    #: The smallest whole host. A model is compiled for one of its chips.
    topology: str
    accelerator_type: str


CHIPS = {
    "tpu-v4": Chip("v4:2x2x1", "v4-8"),
    "tpu-v5e": Chip("v5e:2x2", "v5litepod-4"),
    "tpu-v5p": Chip("v5p:2x2x1", "v5p-8"),
    "tpu-v6e": Chip("v6e:2x2", "v6e-4"),
}
