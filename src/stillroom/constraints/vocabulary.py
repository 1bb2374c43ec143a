"""The bytes that each of a tokenizer's tokens spells, as its own decoder has it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from tokenizers import Tokenizer

from stillroom.core.errors import StillroomError

# Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(0x100 + rank): byte for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "▁"

_read: WeakKeyDictionary[Any, tuple[object, "Vocabulary"]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A trie of the spellings. Node 0 is the root, and a node comes after its parent."""

    parents: np.ndarray
    last_bytes: np.ndarray
    nodes: np.ndarray
    """Each token's node, or -1 for a special token."""
    opening_nodes: np.ndarray | None
    """The same at the very start of a text, where SentencePiece drops a space. None if there is no difference."""
    spellings: list[bytes | None]
    opening_spellings: list[bytes | None]
    trained: int
    """How many tokens there are without the added ones."""

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def children(self) -> list[dict[int, int]]:
        """Each node's children, under their last byte."""
        children: list[dict[int, int]] = [{} for _ in self.parents]
        for node, (parent, byte) in enumerate(zip(self.parents.tolist(), self.last_bytes.tolist(), strict=True)):
            if node:
                children[parent][byte] = node
        return children

    @classmethod
    def of(cls, tokenizer: Any) -> "Vocabulary":
        core = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not isinstance(core, Tokenizer):
            raise StillroomError(
                f"A {type(tokenizer).__name__} is not a tokenizer that can be aligned. Load one with"
                " transformers.AutoTokenizer.from_pretrained(name), from a model that has a tokenizer.json."
            )
        added = {index: (token.content, token.special) for index, token in core.get_added_tokens_decoder().items()}
        special = {index for index, (_, is_special) in added.items() if is_special}
        special.update(getattr(tokenizer, "all_special_ids", ()))
        if tokenizer is core:  # It cannot be referred to weakly.
            return cls._read(core, special)
        if _read.get(tokenizer, (None,))[0] != (added, special):
            _read[tokenizer] = (added, special), cls._read(core, special)
        return _read[tokenizer][1]

    @classmethod
    def _read(cls, core: Tokenizer, special: set[int]) -> "Vocabulary":
        spell, spell_opening = _spellers(core)
        pieces = {index: piece for piece, index in core.get_vocab().items()}
        usable = [None if index in special else pieces.get(index) for index in range(max(pieces, default=-1) + 1)]
        spellings = [None if piece is None else spell(piece) for piece in usable]
        opening = [None if piece is None else spell_opening(piece) for piece in usable] if spell_opening else None
        return cls.of_spellings(spellings, opening, core.get_vocab_size(with_added_tokens=False))

    @classmethod
    def of_spellings(
        cls, spellings: list[bytes | None], opening: list[bytes | None] | None = None, trained: int = 0
    ) -> "Vocabulary":
        prefixes = {word[:end] for word in spellings + (opening or []) if word for end in range(1, len(word) + 1)}
        ordered = [b"", *sorted(prefixes)]
        node = {prefix: index for index, prefix in enumerate(ordered)}

        def nodes(words: list[bytes | None]) -> np.ndarray:
            return np.array([-1 if word is None else node[word] for word in words], np.int32)

        return cls(
            nodes([prefix[:-1] for prefix in ordered]),
            np.array([prefix[-1] if prefix else 0 for prefix in ordered], np.uint8),
            nodes(spellings),
            nodes(opening) if opening else None,
            spellings,
            opening or spellings,
            trained or len(spellings),
        )


def _spellers(core: Tokenizer) -> tuple[Callable[[str], bytes], Callable[[str], bytes] | None]:
    decoder = json.loads(core.decoder.__getstate__()) if core.decoder else {"type": "none"}
    steps = {step["type"]: step for step in decoder.get("decoders", [decoder])}
    if steps.keys() == {"ByteLevel"}:
        return _byte_level, None

    replaced = steps.get("Replace", {"pattern": {"String": _SPACE_MARK}, "content": " "})
    strip = steps.get("Strip", {"content": " ", "start": 0, "stop": 0})
    if not (
        steps.keys() & {"Metaspace", "Replace"}
        and steps.keys() <= {"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}
        and (replaced["pattern"], replaced["content"]) == ({"String": _SPACE_MARK}, " ")
        and (strip["content"], strip["stop"]) == (" ", 0)
        and strip["start"] <= ("Fuse" in steps)
    ):
        raise StillroomError(
            f"This tokenizer's decoder ({', '.join(steps)}) does not give each token a spelling of its own, so it"
            " cannot be aligned. Use a model with a byte-level BPE or SentencePiece tokenizer, such as RoBERTa or"
            " ModernBERT in place of BERT."
        )

    mark = steps.get("Metaspace", {}).get("replacement", _SPACE_MARK)

    def spell(piece: str) -> bytes:
        byte = "ByteFallback" in steps and _BYTE_TOKEN.fullmatch(piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace(mark, " ").encode()

    if strip["start"]:
        return spell, lambda piece: spell(piece).removeprefix(b" ")
    if steps.get("Metaspace", {}).get("prepend_scheme", "never") != "never":
        return spell, lambda piece: spell(piece.replace(mark, ""))
    return spell, None


def _byte_level(piece: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, piece))
    except KeyError:  # An added token, in plain text.
        return piece.encode()
