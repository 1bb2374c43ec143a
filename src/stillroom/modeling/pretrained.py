"""A pretrained model whose configuration and tokenizer are at hand, and whose weights load only when needed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers

from stillroom.core import hub
from stillroom.core.errors import StillroomError

LONGEST_PLAUSIBLE_CONTEXT = 10_000_000  # Tokenizers with no limit declare 1e30.


@dataclass(frozen=True)
class Pretrained:
    name: str
    config: Any
    tokenizer: Any
    trust_remote_code: bool = False

    @classmethod
    def open(cls, name: str, trust_remote_code: bool = False) -> "Pretrained":
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with hub.loading(name):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
            # Dream's own tokenizer class is Qwen2's, in Python alone.
            kind = transformers.Qwen2Tokenizer if config.model_type == "Dream" else transformers.AutoTokenizer
            tokenizer = kind.from_pretrained(name, trust_remote_code=trust_remote_code)
        if not tokenizer.is_fast:
            raise StillroomError(f"{name} has no tokenizer.json form of its tokenizer. Choose a model that has one.")
        return cls(name, config, tokenizer, trust_remote_code)

    def opener(self) -> Callable[[], "Pretrained"]:
        """Opens this model again, in a process with another working folder or on another machine."""
        name = str(Path(self.name).resolve()) if Path(self.name).is_dir() else self.name
        return partial(Pretrained.open, name, self.trust_remote_code)

    @property
    def kind(self) -> str:
        """`seq2seq`, `encoder` or `causal`."""
        if getattr(self.config, "is_encoder_decoder", False):
            return "seq2seq"
        masked = type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        causal = type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        causal = causal or "AutoModelForCausalLM" in getattr(self.config, "auto_map", {})
        return "causal" if causal and (not masked or getattr(self.config, "is_decoder", False)) else "encoder"

    @property
    def predicts_words(self) -> bool:
        """Whether it was saved as a language model. One trained to embed sentences is saved without that head."""
        heads = ("ForMaskedLM", "ForPreTraining")
        return self.kind != "encoder" or any(name.endswith(heads) for name in self.config.architectures or ())

    @property
    def context(self) -> int:
        """The most tokens that the model reads at once."""
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        return min(positions or LONGEST_PLAUSIBLE_CONTEXT, self.tokenizer.model_max_length)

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
        with hub.loading(self.name):
            model, report = (auto or self._auto()).from_pretrained(self.name, **options)
        if (auto or self.kind != "encoder") and (missing := sorted(report["missing_keys"])):
            raise StillroomError(
                f"{self.name} was saved without {missing[0]}, so it cannot predict tokens. Choose a checkpoint of a"
                " whole language model."
            )
        return model.eval()

    def skeleton(self) -> Any:
        """The model's shape with no weights, which costs neither a download nor memory."""
        with hub.loading(self.name), torch.device("meta"):
            return self._auto().from_config(self.config, trust_remote_code=self.trust_remote_code)

    def _auto(self) -> Any:
        return {
            "seq2seq": transformers.AutoModelForSeq2SeqLM,
            "causal": transformers.AutoModelForCausalLM,
            "encoder": transformers.AutoModel,
        }[self.kind]


def sample_tokens(model: Any, count: int) -> torch.Tensor:
    size = model.get_input_embeddings().weight.shape[0]
    return torch.randint(size // 8, size // 2, (1, count), generator=torch.Generator().manual_seed(0)).to(model.device)


def flops_per_token(module: torch.nn.Module) -> float:
    """Two operations for each weight of a matrix product. Embedding tables are only looked up."""
    tables = {id(part.weight) for part in module.modules() if isinstance(part, torch.nn.Embedding)}
    return 2.0 * sum(weight.numel() for weight in module.parameters() if id(weight) not in tables)
