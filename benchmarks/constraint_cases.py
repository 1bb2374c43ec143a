"""The constraints and tokenizers that the benchmarks time."""

import json

from transformers import AutoTokenizer

import stillroom as sr

TOKENIZERS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base")
PATTERNS = {
    "e-mail": r"[a-z0-9._]+@[a-z0-9]+(\.[a-z]{2,6})+",
    "two words in order": r".*\briver\b.*\bbridge\b.*",
    "60 letters": "[A-Za-z ]{1,60}",
    "sentences": r"([A-Z][a-z]*( [a-z]+)*[.?!] ?){2,4}",
    "log line": r"\d{4}-\d\d-\d\d \d\d:\d\d (INFO|WARN|ERROR) [a-z]+: .+",
    "no digits, no filler": r"(?!.*\b(very|really)\b)[^0-9]*",
}
# Two from each part of JSONSchemaBench, drawn with random.Random(0).
SCHEMAS = (
    "Github_trivial---o63994",
    "Github_trivial---o9803",
    "Github_easy---o64700",
    "Github_easy---o17545",
    "Glaiveai2K---calculate_area_c6cbc05e",
    "Glaiveai2K---create_invoice_326ab00f",
)


def json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").strip().split("\n")]


def schemas(data):
    return {row["id"]: row["schema"] for row in json_lines(data / "jsonschemabench" / "schemas.jsonl")}


def constraints(data):
    every = schemas(data)
    rules = {name: sr.Constraint.from_regex(pattern) for name, pattern in PATTERNS.items()}
    return rules | {name: sr.Constraint.from_json_schema(every[name]) for name in SCHEMAS}


def tokenizer(name):
    loaded = AutoTokenizer.from_pretrained(name)
    loaded.add_tokens([brace for brace in "{}" if brace not in loaded.get_vocab()])  # T5 has none.
    return loaded
