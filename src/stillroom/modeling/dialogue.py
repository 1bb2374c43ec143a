"""A prompt, its examples and its labels as one local model's tokens."""

from collections.abc import Sequence

from stillroom.core.errors import StillroomError
from stillroom.core.tokens import CHARACTERS_PER_TOKEN
from stillroom.llm.wording import Prompt
from stillroom.modeling.chats import answer_prompt
from stillroom.modeling.pretrained import Pretrained

CUE = "Answer:"
PLACE = "\ue000"  # A private character, which stands for the text.
FEWEST_TEXT_TOKENS = 16
SLACK_TOKENS = 4  # A text can take a few more tokens inside a prompt than alone.


class Dialogue:
    def __init__(
        self, model: Pretrained, names: Sequence[str], examples: Sequence[tuple[str, str]], text_tokens: int
    ) -> None:
        self.model = model
        self.tokenizer = model.tokenizer
        self.chats = model.kind == "causal" and bool(self.tokenizer.chat_template)
        self.text_tokens = text_tokens

        self.continuations = self._continuations(names)
        shortened = self.shorten([text for text, _ in examples], text_tokens)[0]
        self.examples = [(text, self.model.defused(name)) for text, (_, name) in zip(shortened, examples, strict=True)]

    def room(self, prompts: Sequence[Prompt]) -> int:
        """How many tokens of a text fit beside the longest instruction, which is never cut."""
        room = self.text_tokens
        for prompt in prompts:
            fixed = len(self.contexts(prompt, [""])[0]) + max(map(len, self.continuations))
            fits = (self.model.context - fixed) // (len(prompt.parts) - 1) - SLACK_TOKENS
            if fits < min(FEWEST_TEXT_TOKENS, self.text_tokens):
                raise StillroomError(
                    f"A prompt takes {fixed:,} of the {self.model.context:,} tokens that {self.model.name} reads, which"
                    " leaves no room for the text. Use fewer examples, labels or descriptions, or a --teacher-model"
                    " with a longer context."
                )
            room = min(room, fits)
        return room

    def shorten(self, texts: Sequence[str], room: int) -> tuple[list[str], int]:
        """The texts cut to `room` tokens, and how many were cut."""
        whole = [self.model.defused(text) for text in texts]
        heads = [text[: room * CHARACTERS_PER_TOKEN] for text in whole]
        if not heads:
            return [], 0
        spans = self.tokenizer(heads, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        kept = [head[: span[room][0]] if len(span) > room else head for head, span in zip(heads, spans, strict=True)]
        return [text.rstrip() for text in kept], sum(a != b for a, b in zip(kept, whole, strict=True))

    def contexts(self, prompt: Prompt, texts: Sequence[str]) -> list[list[int]]:
        rendered = [self._rendered(prompt, text) for text in texts]
        return self.tokenizer(rendered, add_special_tokens=not self.chats)["input_ids"]

    def frame(self, prompt: Prompt) -> tuple[list[int], list[int]]:
        """The tokens before and after a text. A prompt that shows the text twice keeps only the first place."""
        before, *after = self._rendered(prompt, PLACE).split(PLACE)
        opening = self.tokenizer(before.rstrip(" "), add_special_tokens=not self.chats)["input_ids"]
        return opening, self.tokenizer("".join(after), add_special_tokens=False)["input_ids"]

    def _rendered(self, prompt: Prompt, text: str) -> str:
        asked = self.model.defused(prompt.around(text))
        shots = [(self.model.defused(prompt.around(example)), name) for example, name in self.examples]
        if self.chats:
            turns = []
            for question, name in shots:
                turns += [{"role": "user", "content": question}, {"role": "assistant", "content": f"{CUE} {name}"}]
            turns.append({"role": "user", "content": asked})
            return answer_prompt(self.tokenizer, turns) + CUE

        worked = "".join(f"{question}\n{CUE} {name}\n\n" for question, name in shots)
        return worked + asked + (f"\n{CUE}" if shots or self.model.kind == "causal" else "")

    def _continuations(self, names: Sequence[str]) -> list[list[int]]:
        def after(cue: str, text: str) -> list[int]:
            before, both = self.tokenizer([cue, cue + text], add_special_tokens=False)["input_ids"]
            return both[len(before) :]

        seq2seq = self.model.kind == "seq2seq"
        spelled = [after("", name) if seq2seq else after(CUE, f" {name}") for name in map(self.model.defused, names)]
        if seq2seq and (forced := getattr(self.model.config, "forced_bos_token_id", None)) is not None:
            spelled = [[forced, *tokens] for tokens in spelled]

        seen: dict[tuple[int, ...], str] = {}
        for name, tokens in zip(names, spelled, strict=True):
            twin = seen.setdefault(tuple(tokens), name)
            if twin != name or set(tokens) <= {self.tokenizer.unk_token_id}:
                raise StillroomError(
                    f'{self.model.name} cannot spell the label "{name}" in a way of its own. Give the label a plainer'
                    " name in a labels file (--labels FILE.toml), or choose another --teacher-model."
                )

        # "card" is always at least as likely as "card arrival", unless the answer must also end there.
        if any(tokens[:end] in seen for tokens in seen for end in range(1, len(tokens))):
            ending = [self.tokenizer.eos_token_id] if seq2seq or self.chats else after(CUE, "\n")
            spelled = [tokens + ending for tokens in spelled]
        return spelled
