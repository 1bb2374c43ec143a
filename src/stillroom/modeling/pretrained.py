"""A pretrained model whose configuration and tokenizer are at hand, and whose weights load only when needed."""

import copy
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.modeling.embedder import Embedder, read_embedder

LONGEST_PLAUSIBLE_CONTEXT = 10_000_000  # Tokenizers with no limit declare 1e30.
SAMPLE_TOKENS = 8


@dataclass(frozen=True)
class Pretrained:
    name: str
    config: Any
    tokenizer: Any
    trust_remote_code: bool = False
    commit: str | None = None
    """The Hub's commit that the configuration came from. The tokenizer and the weights come from it too."""
    for_embedding: bool = False
    """Whether it is wanted as a student. A language model that declares a pooling then counts as an encoder."""

    @classmethod
    def open(cls, name: str, trust_remote_code: bool = False, commit: str | None = None) -> "Pretrained":
        """`name` is a folder, a Hub id or `NAME@revision`. A `commit` takes the place of that revision."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        source, revision = hub.split(name)
        options = {"trust_remote_code": trust_remote_code}
        with hub.loading(name):
            config = transformers.AutoConfig.from_pretrained(source, revision=commit or revision, **options)
            commit = commit or hub.commit(name)
            # Dream's own tokenizer class is Qwen2's, in Python alone.
            kind = transformers.Qwen2Tokenizer if config.model_type == "Dream" else transformers.AutoTokenizer
            tokenizer = kind.from_pretrained(source, revision=commit or revision, **options)
        if not tokenizer.is_fast:
            raise StillroomError(f"{name} has no tokenizer.json form of its tokenizer. Choose a model that has one.")
        return cls(name, config, tokenizer, trust_remote_code, commit)

    def opener(self) -> Callable[[], "Pretrained"]:
        """Opens this model again, in a process with another working folder or on another machine."""
        name = str(Path(self.name).resolve()) if Path(self.name).is_dir() else self.name
        return partial(_reopened, name, self.trust_remote_code, self.commit, self.for_embedding)

    def as_student(self) -> "Pretrained":
        return replace(self, for_embedding=True)

    @property
    def pinned_name(self) -> str:
        """The name that stands for exactly these files: `NAME@commit`, or the folder."""
        return f"{hub.split(self.name)[0]}@{self.commit}" if self.commit else self.name

    @cached_property
    def embedder(self) -> Embedder:
        """The model's own pooling and prompt."""
        if Path(self.name).is_dir():
            return read_embedder(str(Path(self.name).absolute()), partial(hub.optional_file, self.name))
        if self.commit:
            return read_embedder(hub.split(self.name)[0], partial(hub.optional_file, self.pinned_name))
        return Embedder()  # The model was given as an object, and has no files.

    @property
    def kind(self) -> str:
        """`seq2seq`, `encoder` or `causal`. A model that attends both ways is an encoder, on any architecture."""
        seq2seq = getattr(self.config, "is_encoder_decoder", False)
        embeds = self.for_embedding and self.embedder.pooling
        if self._saved_as_encoder or not (seq2seq or self.left_to_right) or embeds:
            return "encoder"
        return "seq2seq" if seq2seq else "causal"

    @property
    def left_to_right(self) -> bool:
        """Whether each token attends only to those before it."""
        config = self.config.get_text_config()
        if (
            getattr(self.config, "is_encoder_decoder", False)
            or getattr(config, "is_causal", None) is False
            or getattr(config, "use_bidirectional_attention", None) in (True, "all")  # Gemma's word for the same.
            or getattr(config, "attn_type", None) == "bi"  # XLNet's.
        ):
            return False
        masked = type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        causal = type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        causal = causal or "AutoModelForCausalLM" in getattr(self.config, "auto_map", {})
        return causal and (not masked or getattr(self.config, "is_decoder", False))

    @property
    def _saved_as_encoder(self) -> bool:
        """Whether the checkpoint is the first half of a sequence-to-sequence model, such as a `T5EncoderModel`."""
        return any(name.endswith("EncoderModel") for name in self.config.architectures or ())

    @property
    def predicts_words(self) -> bool:
        """Whether it was saved as a language model. One trained to embed sentences is saved without that head."""
        heads = ("ForMaskedLM", "ForPreTraining")
        return self.kind != "encoder" or any(name.endswith(heads) for name in self.config.architectures or ())

    @property
    def positions(self) -> int:
        """The number of positions that the architecture has. One with no limit declares none, or -1."""
        declared = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 0
        return declared if declared > 0 else LONGEST_PLAUSIBLE_CONTEXT

    @property
    def context(self) -> int:
        """The most tokens that the model reads at once."""
        return min(self.positions, self.tokenizer.model_max_length)

    def defused(self, text: str) -> str:
        """Break up anything that the tokenizer would take for a control token, such as `</s>`."""
        return self._markers.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        markers = [token.content for token in added if token.special or token.content.startswith("<")]
        return re.compile("|".join(re.escape(marker) for marker in markers if len(marker) > 1) or "(?!)")

    def load(self, dtype: torch.dtype = torch.float32, auto: Any = None) -> Any:
        """The model with its language-model head, or an encoder with no head, unless an `auto` class is named."""
        options = {"dtype": dtype, "trust_remote_code": self.trust_remote_code, "output_loading_info": True}
        source, revision = hub.split(self.pinned_name)
        with hub.loading(self.name):
            model, report = (auto or self._auto()).from_pretrained(source, revision=revision, **options)
            model.eval()
            headless = not auto and self.kind == "encoder"
            missing = _in_use(model, report["missing_keys"]) if headless else sorted(report["missing_keys"])

        if missing and headless:
            unknown = sorted(report["unexpected_keys"])
            instead = f" It has weights of other names, such as {unknown[0]}." if unknown else ""
            raise StillroomError(
                f"{self.name} lacks {len(missing):,} of the weights of a {type(model).__name__}, such as {missing[0]},"
                f" which would be random.{instead} Choose a checkpoint that was saved from that class or, if it comes"
                " with code of its own that you trust, pass --trust-remote-code."
            )
        if missing:
            raise StillroomError(
                f"{self.name} was saved without {missing[0]}, so it cannot predict tokens. Choose a checkpoint of a"
                " whole language model."
            )
        return model

    def skeleton(self) -> Any:
        """The model's shape with no weights, which costs neither a download nor memory."""
        with hub.loading(self.name), torch.device("meta"):
            config = copy.deepcopy(self.config)  # Some classes change the one that they are given.
            return self._auto().from_config(config, trust_remote_code=self.trust_remote_code)

    def _auto(self) -> Any:
        has_decoder = self._saved_as_encoder or getattr(self.config, "is_encoder_decoder", False)
        if self.kind == "encoder" and has_decoder and type(self.config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
            return transformers.AutoModelForTextEncoding
        return {
            "seq2seq": transformers.AutoModelForSeq2SeqLM,
            "causal": transformers.AutoModelForCausalLM,
            "encoder": transformers.AutoModel,
        }[self.kind]


def _reopened(name: str, trust_remote_code: bool, commit: str | None, for_embedding: bool) -> Pretrained:
    return replace(Pretrained.open(name, trust_remote_code, commit), for_embedding=for_embedding)


def _in_use(encoder: Any, names: Iterable[str]) -> list[str]:
    """Give those of the named weights on which the tokens' states depend. A pooler's, for one, are not among them."""
    every = dict(encoder.named_parameters(remove_duplicate=False))
    weights = {name: every[name] for name in sorted(names) if name in every and every[name].requires_grad}
    if not weights:
        return []
    with torch.enable_grad():
        tokens = sample_tokens(encoder, SAMPLE_TOKENS)
        states = encoder(input_ids=tokens, attention_mask=torch.ones_like(tokens))[0]
        gradients = torch.autograd.grad(states.sum(), list(weights.values()), allow_unused=True)
    return [name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None]


def sample_tokens(model: Any, count: int) -> torch.Tensor:
    size = model.get_input_embeddings().weight.shape[0]
    return torch.randint(size // 8, size // 2, (1, count), generator=torch.Generator().manual_seed(0)).to(model.device)


def flops_per_token(module: torch.nn.Module) -> float:
    """Two operations for each weight of a matrix product. Embedding tables are only looked up."""
    tables = {id(part.weight) for part in module.modules() if isinstance(part, torch.nn.Embedding)}
    return 2.0 * sum(weight.numel() for weight in module.parameters() if id(weight) not in tables)
