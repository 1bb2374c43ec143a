"""The shape of an elastic model. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Any, Literal

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, above, build, within

BUDGETS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
BUCKETS = 65_521
LOOKUP_FLOPS = 20  # Of each number that is looked up. Beside layers that run at every step, it is negligible.
Preset = Literal["tiny", "small", "medium", "paper"]
PRESETS = {"tiny": (32, 2), "small": (64, 2), "medium": (128, 4), "paper": (256, 8)}  # Width, and layers.
Gate = Literal["sigmoid", "softmax"]
Objective = Literal["distilled", "anchored", "dropout", "fixed"]


@dataclass(frozen=True, kw_only=True)
class ElasticConfig(Checked):
    """Give `vocabulary` for a model of tokens, or `features` for one of real-valued steps."""

    length: int = above(0, default=1024)
    """The most steps that the model reads at once. In a longer stream, it is how far back each layer sees."""
    vocabulary: int | None = above(0, default=None)
    features: int | None = above(0, default=None)
    classes: int | None = above(1, default=None)
    """If unset, the model predicts the next token."""
    width: int = above(1, default=PRESETS["tiny"][0])
    layers: int = above(0, default=PRESETS["tiny"][1])
    channels: int = within(-1, BUDGETS[-1] + 1, default=BUDGETS[-1])
    """The largest budget. At 0 there is no spectral term, which makes a control."""
    gate: Gate = "sigmoid"
    ngrams: int = within(0, 17, default=1)
    """Above 1, a token's embedding also has those of the hashed n-grams, up to this long, that end in it."""
    positions: bool = False
    """Scale each step's embedding by a vector learned for its position."""
    stride: int = above(0, default=1)
    """A classifier's layers take so many steps as one, which makes them that many times as fast."""
    buckets: int = above(0, default=BUCKETS)
    """How many embeddings the n-grams share. A prime number spreads them best."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.vocabulary is None) == (self.features is None):
            raise StillroomError("Give either vocabulary, for a model of tokens, or features, for real-valued steps.")
        if self.features and (self.classes is None or self.ngrams > 1):
            raise StillroomError("Real-valued steps have no next token and no n-grams. Give classes, and no ngrams.")
        if self.stride > 1 and self.classes is None:
            raise StillroomError("A model that predicts the next token needs every step. Give classes, or no stride.")

    @classmethod
    def preset(cls, name: Preset, **settings: Any) -> "ElasticConfig":
        """`tiny` and `small` train on a CPU; `paper` is the published size, of width 256 and 8 layers."""
        if name not in PRESETS:
            raise StillroomError(f'There is no preset "{name}". Give one of {", ".join(PRESETS)}.')
        return build(cls, dict(zip(("width", "layers"), PRESETS[name], strict=True)) | settings)

    @property
    def budgets(self) -> tuple[int, ...]:
        """Those that training draws from. The model runs at any whole number up to `channels`."""
        return (*(budget for budget in BUDGETS if budget < self.channels), self.channels)

    @property
    def patches(self) -> int:
        """The length as the layers see it. A patch is `stride` steps."""
        return -(-self.length // self.stride)

    def flops(self, budget: int) -> float:
        """What a step costs at a budget, with the small operations counted by the time that they take on a CPU."""
        layers = 2.0 * self.layers * self.width * ((9.5 + budget) * self.width + 55 * budget + 500)
        return layers if self.stride == 1 else layers / self.stride + LOOKUP_FLOPS * self.ngrams * self.width
