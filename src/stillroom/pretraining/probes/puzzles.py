"""Retrieval puzzles of any size, after the tasks of RULER (arXiv 2404.06654). `size` counts the units of filler."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from random import Random
from string import ascii_lowercase, ascii_uppercase

FILLER = ("The river runs on.", "A bell rings twice.", "The road is long.", "Rain falls at night.", "The lamp is lit.")
NOUNS = """acorn anchor apple arrow badge barrel basket beacon blanket bottle bridge bucket button cabin camel candle
canyon carpet castle cellar cherry chimney circle cloud copper cradle curtain desert dolphin dragon eagle engine falcon
feather forest fountain garden ginger glacier hammer harbour helmet honey island jacket jungle kettle ladder lantern
lemon lizard marble meadow mirror monkey needle ocean orchard otter paddle palace parrot pebble pencil pepper pillow
planet pocket puzzle rabbit ribbon rocket saddle salmon shadow silver spider temple thunder tiger timber tunnel turtle
valley velvet violin wagon walnut window winter""".split()  # noqa: SIM905
COMMON, COMMON_TIMES, HOPS, FREQUENT = 4, 6, 3, 3


@dataclass(frozen=True)
class Puzzle:
    prompt: str
    """It ends where the answers begin."""
    answers: list[str]
    decoys: tuple[str, ...] = ()

    @property
    def ending(self) -> str:
        return " " + ", ".join(self.answers)


def needles(luck: Random, size: int, keys: int, values: int, asked: int) -> Puzzle:
    names, numbers = luck.sample(NOUNS, keys), map(str, luck.sample(range(1_000_000, 10_000_000), keys * values))
    pairs = list(zip(names * values, numbers, strict=True))
    wanted = luck.sample(names, asked)
    text = _hidden(luck, [f"A code for the {name} is {number}." for name, number in pairs], size)

    answers = [number for each in wanted for name, number in pairs if name == each]
    subject = f"The code{'s' * (len(answers) > 1)} for the {' and the '.join(wanted)}"
    return Puzzle(f"Remember the codes in this text.\n{text}\n{subject} {'are' if answers[1:] else 'is'}", answers)


def variables(luck: Random, size: int) -> Puzzle:
    """Two chains of assignments, so that listing every variable is wrong."""
    names = _codes(luck, ascii_uppercase, 4, 2 * (HOPS + 1))
    chains = [[str(value), *names[side::2]] for side, value in enumerate(luck.sample(range(10_000, 100_000), 2))]
    lines = [f"Let {chain[hop + 1]} = {chain[hop]}." for hop in range(HOPS + 1) for chain in luck.sample(chains, 2)]
    question = f"The {HOPS + 1} variables that equal {chains[0][0]} are"
    return Puzzle(
        f"Follow the assignments in this text.\n{_hidden(luck, lines, size)}\n{question}",
        chains[0][1:],
        tuple(chains[1][1:]),
    )


def common_words(luck: Random, size: int) -> Puzzle:
    common = luck.sample(NOUNS, COMMON)
    others = luck.sample([noun for noun in NOUNS if noun not in common], len(NOUNS) - COMMON)
    rare = [*others, *map("".join, product(others, repeat=2))] if size > len(others) else others
    words = common * COMMON_TIMES * (1 + size // len(rare)) + [rare[index % len(rare)] for index in range(size)]
    luck.shuffle(words)
    question = f"The {COMMON} words that occur most often in the list are"
    return Puzzle(f"Here is a list of words.\n{', '.join(words)}\n{question}", sorted(common, key=words.index))


def frequent_words(luck: Random, size: int) -> Puzzle:
    """Made-up words, whose counts fall with the square of their rank. The commonest is noise, written as dots."""
    words = ["...", *_codes(luck, ascii_lowercase, 5, 60)]
    text = [word for rank, word in enumerate(words, start=1) for _ in range((size + 32) // rank**2)]
    luck.shuffle(text)
    question = f"The {FREQUENT} words that occur most often in it, the commonest first, are"
    return Puzzle(f"Here is a coded text. Ignore its dots.\n{' '.join(text)}\n{question}", words[1 : FREQUENT + 1])


PUZZLES: dict[str, Callable[[Random, int], Puzzle]] = {
    "needle": partial(needles, keys=1, values=1, asked=1),
    "needle among keys": partial(needles, keys=4, values=1, asked=1),
    "needle with several values": partial(needles, keys=1, values=3, asked=1),
    "several needles": partial(needles, keys=4, values=1, asked=2),
    "variable tracking": variables,
    "common words": common_words,
    "frequent words": frequent_words,
}


def _hidden(luck: Random, facts: list[str], size: int) -> str:
    """The facts, in their order, at random depths in the filler."""
    sentences = [FILLER[index % len(FILLER)] for index in range(size)]
    for depth, fact in zip(sorted((luck.random() for _ in facts), reverse=True), reversed(facts), strict=True):
        sentences.insert(round(depth * size), fact)
    return " ".join(sentences)


def _codes(luck: Random, letters: str, length: int, count: int) -> list[str]:
    numbers = luck.sample(range(len(letters) ** length), count)
    return ["".join(letters[n // len(letters) ** place % len(letters)] for place in range(length)) for n in numbers]
