"""Drawing texts from a constraint, and small tokenizers to align it to."""

import random

import numpy as np
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from stillroom.constraints.automata.algorithms import distances

CORPUS = [
    '{"name": "Ada", "age": 36, "tags": ["é", "日本"]}',
    "the cat sat on the mat, once upon a time",
    "ab abab 12 123",
]


def drawn(rule, count, seed=0, length=60):
    """Random walks through the automaton, which head for an exit once they have run their length."""
    automaton, luck = rule._automaton, random.Random(seed)
    edges = automaton.edges
    remaining = distances(edges[:, 0].copy(), edges[:, 3].copy(), automaton.accepting)
    first = edges[:, 0].searchsorted(np.arange(len(automaton) + 1))
    texts = []
    for _ in range(count):
        state, text, wanted = 0, bytearray(), luck.randint(0, length)
        while True:
            ways = edges[first[state] : first[state + 1]].tolist()
            if len(text) >= wanted or luck.random() < 0.3:
                ways = [way for way in ways if remaining[way[3]] < remaining[state]] or ways * (len(text) < wanted)
            if not ways:
                break
            _, low, high, state = luck.choice(ways)
            text.append(luck.choice([low, high, luck.randint(low, high)]))
        texts.append(text.decode())
    return texts


def mutated(texts, seed=0):
    luck, letters = random.Random(seed), "".join(texts) + "aZ09_ \n.-é"
    places = [(text, luck.randint(0, len(text))) for text in texts for _ in range(3)]
    return [
        text[:at] + luck.choice(["", luck.choice(letters)]) + text[at + luck.randint(0, 1) :] for text, at in places
    ]


def wrapped(core):
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")


def byte_level(size=340):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, special_tokens=["</s>"], show_progress=False
    )
    core.train_from_iterator(CORPUS, trainer)
    return wrapped(core)


def of_pieces(pieces, decoder):
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(["</s>", *pieces])}, []))
    core.decoder = decoder
    return wrapped(core)


def llama_like():
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁▁", "a", "b", "▁a", "▁ab", "ab", "é", "▁1", "12"]
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)
    return of_pieces(pieces, decoders.Sequence(list(steps)))


def t5_like():
    return of_pieces(["▁", "▁▁", "a", "b", "▁a", "▁ab", "ab", "é", "▁1", "12", "a▁b"], decoders.Metaspace())


def four_tokens():
    return of_pieces(["a", "b", "ab"], decoders.ByteLevel())
