"""Compiling real schemas and aligning them to a tokenizer, beside outlines-core and llguidance.

    python benchmarks/compiling.py DATA

Each engine reads the vocabulary once, and is warmed up on another schema, before the clock starts. llguidance builds
lazily, so its time runs to the first mask.
"""

import argparse
import json
import logging
import time
from collections import defaultdict
from pathlib import Path

import llguidance
import llguidance.hf
import numpy as np
import outlines_core
from constraint_cases import TOKENIZERS, json_lines, schemas, tokenizer

import stillroom as sr
from stillroom.constraints.vocabulary import Vocabulary

WARM_UP = {"type": "object", "properties": {"warm": {"type": "string", "maxLength": 9}}}


def ours(words):
    def build(schema):
        rule = sr.Constraint.from_json_schema(schema)
        rule.for_tokenizer(words)
        return rule.accepts

    return build


def outlines_vocabulary(words):
    tokens = defaultdict(list)
    for token, spelling in enumerate(Vocabulary.of(words).spellings):
        if spelling:
            tokens[spelling].append(token)
    return outlines_core.Vocabulary(words.eos_token_id, tokens)


def outlines(words):
    vocabulary = outlines_vocabulary(words)

    def build(schema):
        index = outlines_core.Index(outlines_core.json_schema.build_regex_from_schema(json.dumps(schema)), vocabulary)

        def accepts(text):
            state = index.get_initial_state()
            for token in words.encode(text):
                if (state := index.get_next_state(state, token)) is None:
                    return False
            return index.is_final_state(state)

        return accepts

    return build


def guidance(words):
    vocabulary = llguidance.hf.from_tokenizer(words)

    def build(schema):
        matcher = llguidance.LLMatcher(
            vocabulary, llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema)), log_level=0
        )
        matcher.compute_bitmask()
        if matcher.is_error():
            raise ValueError(matcher.get_error())

        def accepts(text):
            fresh = matcher.deep_copy()
            return fresh.consume_tokens(words.encode(text)) and fresh.is_accepting()

        return accepts

    return build


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--longest", type=int, default=1000, help="outlines-core is spared a maxLength above this")
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    words, instances = tokenizer(TOKENIZERS[0]), defaultdict(list)
    for instance in json_lines(arguments.data / "jsonschemabench" / "instances.jsonl"):
        instances[instance["id"]].append((json.dumps(instance["data"], ensure_ascii=False), instance["valid"]))
    engines = {"stillroom": ours(words), "outlines-core": outlines(words), "llguidance": guidance(words)}
    for build in engines.values():
        build(WARM_UP)

    times, right, wrongly_accepted = defaultdict(dict), defaultdict(int), defaultdict(int)
    for name, schema in schemas(arguments.data).items():
        for engine, build in engines.items():
            if engine == "outlines-core" and longest(schema) > arguments.longest:
                continue
            start = time.perf_counter()
            try:
                accepts = build(schema)
            except (sr.StillroomError, ValueError, TypeError):
                continue
            times[engine][name] = time.perf_counter() - start
            verdicts = [(bool(accepts(text)), valid) for text, valid in instances[name]]
            right[engine] += all(found == valid for found, valid in verdicts)
            wrongly_accepted[engine] += verdicts.count((True, False))

    by_all = set.intersection(*map(set, times.values()))
    spared = sum(longest(schema) > arguments.longest for schema in schemas(arguments.data).values())
    print(f"outlines-core was not given {spared} schemas, with a maxLength above {arguments.longest:,}.")
    print(f"Times are over the {len(by_all)} schemas that all three compile.")
    for engine, spent in times.items():
        median, slow, slowest = np.percentile([1000 * spent[name] for name in by_all], [50, 90, 100])
        print(
            f"{engine}: median {median:.1f} ms, 90th percentile {slow:.0f}, slowest {slowest:.0f};"
            f" {len(spent)} compiled, {right[engine]} wholly right, {wrongly_accepted[engine]} invalid accepted"
        )


def longest(schema):
    """Its index holds every token at every character, and such a schema would take it gigabytes."""
    if isinstance(schema, dict):
        own = schema.get("maxLength")
        return max(own if isinstance(own, int) else 0, longest(list(schema.values())))
    return max(map(longest, schema), default=0) if isinstance(schema, list) else 0


if __name__ == "__main__":
    main()
