"""Whether every sample is valid, by `re` and `jsonschema`, for each kind of model.

    python benchmarks/validity.py DATA DIFFUSION_RUN [KIND ...]

20 patterns from RegExLib and 20 schemas from JSONSchemaBench are drawn with a seed, from those whose shortest match
fits in 40 tokens. Their budgets are in turn that shortest match, 3 tokens more, and 12 more.
"""

import argparse
import json
import logging
import random
import re
import warnings
from itertools import cycle, islice
from pathlib import Path

import jsonschema
from constraint_cases import json_lines, schemas
from generation_cases import CAUSAL, MASKED
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

import stillroom as sr
from stillroom.generation.continuous import folder

EACH, SAMPLES, LONGEST, SPARE = 20, 13, 40, (0, 3, 12)


def cases(data, tokenizer):
    """Each constraint with its independent judge and its shortest match."""
    patterns = [row["pattern"] for row in json_lines(data / "regexlib" / "regexes.jsonl")]
    for sources, compile_, judge in [
        (patterns, sr.Constraint.from_regex, lambda pattern, text: re.fullmatch(pattern, text, re.ASCII)),
        (list(schemas(data).values()), sr.Constraint.from_json_schema, is_valid),
    ]:

        def usable(sources=sources, compile_=compile_, judge=judge):
            for source in random.Random(0).sample(sources, len(sources)):
                try:
                    rule = compile_(source)
                except sr.StillroomError:
                    continue
                if (shortest := rule.for_tokenizer(tokenizer).min_tokens) <= LONGEST:
                    yield rule, source, judge, max(shortest, 1)

        yield from islice(usable(), EACH)


def is_valid(schema, text):
    validator = jsonschema.validators.validator_for(schema)
    return validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER).is_valid(json.loads(text))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("diffusion")
    parser.add_argument("kinds", nargs="*", default=["causal", "masked", "continuous"])
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)

    for kind in arguments.kinds:
        if kind == "continuous":
            model, tokenizer, settings = (
                arguments.diffusion,
                folder.load(folder.locate(arguments.diffusion))[1],
                {"steps": 8},
            )
        else:
            name, auto = (CAUSAL, AutoModelForCausalLM) if kind == "causal" else (MASKED, AutoModelForMaskedLM)
            model, tokenizer = auto.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
            settings = {"tokenizer": tokenizer} | ({"steps": 4} if kind == "masked" else {})

        verdicts, forced = [], 0
        for (rule, source, judge, shortest), spare in zip(cases(arguments.data, tokenizer), cycle(SPARE), strict=False):
            samples = sr.generate(model, rule, samples=SAMPLES, max_tokens=shortest + spare, **settings)
            verdicts += [bool(judge(source, sample.text)) for sample in samples]
            forced += sum(sample.forced for sample in samples)
        print(f"{kind}: {sum(verdicts)} of {len(verdicts)} valid; {forced} forced", flush=True)


if __name__ == "__main__":
    main()
