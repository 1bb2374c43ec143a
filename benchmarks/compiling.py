"""Compiling real schemas and aligning them to a tokenizer, beside outlines-core and llguidance.

    python benchmarks/compiling.py DATA

Each engine reads the vocabulary once, and is warmed up on another schema, before the clock starts. llguidance builds
lazily, so its time runs to the first mask.
"""

import argparse
import json
import logging
import multiprocessing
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

PATIENCE = 3  # Seconds for one schema. Some would take outlines-core many minutes and gigabytes.
ENGINES = {}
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


def attempt(engine, schema, instances):
    """The seconds that compiling took, and each instance's verdict beside the truth. None if the schema is refused."""
    start = time.perf_counter()
    try:
        accepts = ENGINES[engine](schema)
    except (sr.StillroomError, ValueError, TypeError):
        return None
    return time.perf_counter() - start, [(bool(accepts(text)), valid) for text, valid in instances]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    words, instances = tokenizer(TOKENIZERS[0]), defaultdict(list)
    for instance in json_lines(arguments.data / "jsonschemabench" / "instances.jsonl"):
        instances[instance["id"]].append((json.dumps(instance["data"], ensure_ascii=False), instance["valid"]))
    ENGINES.update({"stillroom": ours(words), "outlines-core": outlines(words), "llguidance": guidance(words)})
    for build in ENGINES.values():
        build(WARM_UP)

    results, stopped, forking = defaultdict(dict), defaultdict(int), multiprocessing.get_context("fork")
    worker = forking.Pool(1)
    for name, schema in schemas(arguments.data).items():
        for engine in ENGINES:
            try:
                if found := worker.apply_async(attempt, (engine, schema, instances[name])).get(PATIENCE):
                    results[engine][name] = found
            except multiprocessing.TimeoutError:
                worker.terminate()
                worker, stopped[engine] = forking.Pool(1), stopped[engine] + 1
    worker.terminate()

    by_all = set.intersection(*map(set, results.values()))
    print(f"Times are over the {len(by_all)} schemas that all three compile.")
    for engine, found in results.items():
        median, slow = np.percentile([1000 * found[name][0] for name in by_all], [50, 90])
        verdicts = [each for _, each in found.values()]
        print(
            f"{engine}: median {median:.1f} ms, 90th percentile {slow:.0f}; {len(found)} compiled, {stopped[engine]}"
            f" stopped, {sum(all(said == valid for said, valid in each) for each in verdicts)} wholly right,"
            f" {sum(each.count((True, False)) for each in verdicts)} invalid instances accepted"
        )


if __name__ == "__main__":
    main()
