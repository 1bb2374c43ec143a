"""The settings of `pretrain` and `probe`: the only home of their defaults and their help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, CheckedWithTable, above, within

Packing = Literal["best-fit", "none", "concatenate"]
Averaging = Literal["token", "document"]


@dataclass(frozen=True, kw_only=True)
class Probes(Checked):
    corpus: tuple[Path, ...] = ()
    """A table or a folder of texts, on which to measure bits per byte. Repeat it for several."""
    choices: tuple[Path, ...] = ()
    """A table of multiple-choice questions, with the columns question, choices and answer. Repeat it for several."""
    retrieval: bool = False
    """Run the generated retrieval tasks. They also run when no corpus and no choices are named."""
    length: int | None = above(1, None)
    """Tokens in a retrieval task, and the most of a text read at once. If unset, 1,024 or the model's context."""
    samples: int = above(-1, 20)
    """How many of each retrieval task to generate."""
    limit: int | None = above(0, None)
    """Measure only a random sample of this many rows of each file."""


@dataclass(frozen=True, kw_only=True)
class _Common(CheckedWithTable):
    seed: int = within(-1, 2**32, 0)
    """Decides every random choice."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    trust_remote_code: bool = False
    """Allow a model to run code of its own."""


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(Probes, _Common):
    against: str | None = None
    """Another model, such as the one that this was trained from, to compare with item by item."""
    report: Path | None = None
    """Write the figures as a web page."""
    items: Path | None = None
    """Write every item's score as a table."""


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(_Common):
    train_on: Literal["all", "replies"] = "all"
    """replies puts the loss only on the assistant's turns, with their end tokens, or on a prompt's completion."""
    special_tokens: bool = False
    """The texts are already rendered with a chat template, so a special token in one is that token, and not text."""
    length: int | None = above(1, None)
    """The most tokens in a row. Longer documents are split. If unset, 1,024 or the model's context."""
    tokens_per_step: int | None = above(0, None)
    """Predicted tokens in each update, over all devices. If unset, a 200th of the run, from 1,024 to 262,144."""
    epochs: float | None = above(0, None)
    """Passes over the corpus. If unset, one."""
    tokens: int | None = above(0, None)
    """How many tokens to train on, replay included, in place of --epochs."""
    learning_rate: float | None = above(0, None)
    """The peak learning rate. If unset, 0.00005, or 0.0005 with --lora."""
    lora: int | None = above(0, None)
    """Train adapters of this rank, such as 16, and merge them in. If unset, every weight is trained."""
    replay: Path | None = None
    """A table or a folder of general text to mix in, against forgetting."""
    replay_share: float = within(0, 1, 0.1)
    """The share of the tokens that come from --replay."""
    max_loss: float | None = above(0, None)
    """Keep the last checkpoint whose loss on each --probe.corpus has risen by at most this share, such as 0.01."""
    held_out: int = above(0, 20_000)
    """Tokens kept out of training to measure on, but no more than a twentieth of the corpus."""
    packing: Packing = "best-fit"
    """none gives each document a padded row. concatenate lets documents see each other, and is for comparison."""
    averaging: Averaging = "token"
    """What weighs the same in the loss. document favours the tokens of short ones, and is for comparison."""
    micro_batch_tokens: int | None = above(0, None)
    """Tokens in each pass through the model. It changes memory and speed, and not the result."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number type of the products. auto takes bfloat16 where the hardware has it and the model bears it."""
    recompute: bool = False
    """Compute each block's activations again in the backward pass: much less memory, for a third more time."""
    shard: bool = False
    """Under torchrun, spread the weights and the optimiser over the devices (FSDP)."""
    probe: Probes = field(default_factory=Probes)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs and self.tokens:
            raise StillroomError("Both --epochs and --tokens set the length of the run. Give one of them.")
        if self.max_loss and not self.probe.corpus:
            raise StillroomError("--max-loss needs a text to measure the loss on. Name one with --probe.corpus.")
        if self.replay is None and self.replay_share != PretrainSettings.replay_share:
            raise StillroomError("--replay-share does nothing by itself. Name the general text with --replay.")
