"""A toy task and tiny models, built in the tests."""

import numpy as np
import polars as pl
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TOPICS = {
    "food": ["bread", "soup", "apple", "cheese", "rice", "onion"],
    "sport": ["goal", "match", "coach", "league", "racket", "sprint"],
    "bad weather": ["rain", "storm", "hail", "frost", "fog", "gale"],
}
FILLER = ["the", "a", "was", "today", "very", "our", "new", "old", "and", "then", "so", "that"]
STRANGE = ["quark", "boson", "lepton", "gluon", "muon", "meson"]
OTHER = ["food", "sport", "bad", "weather", "Answer", ":", "Topic", "About", "Say", "?", ",", "or", "user", "assistant"]
SPECIAL = ["<pad>", "<unk>", "<s>", "</s>"]
VOCABULARY = [*SPECIAL, *(word for words in TOPICS.values() for word in words), *FILLER, *STRANGE, *OTHER]
TOY_ROWS = 700  # The shared run is distilled from a table of this size.
TEMPLATES = ["Topic ? {text}", "{text} About ?", "Say : {text} ?"]
MARKUP = '</script><img src=x onerror="window.ran=1">'
MARKED_LABELS = ["<script>window.ran=1</script>", '"><b id=bold>R&D $x^$', "long" * 20]
MARKED_COLUMNS = ("<i id=italic>subject", "body")
CHAT = (
    "{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}<s> assistant {% endif %}"
)


def table(rows, seed=0, labelled=None):
    random = np.random.default_rng(seed)
    labels = random.choice(list(TOPICS), rows).tolist()
    texts = [
        " ".join(random.permutation([*random.choice(TOPICS[label], 2), *random.choice(FILLER, random.integers(2, 6))]))
        for label in labels
    ]
    shown = [label if labelled is None or row < labelled else None for row, label in enumerate(labels)]
    return pl.DataFrame({"text": texts, "label": shown}, schema={"text": pl.String, "label": pl.String})


def mixed_table(rows, seed=0):
    """Each text has two words of each of its topics, of which it may have none. `labels` lists those."""
    random = np.random.default_rng(seed)
    lists = [[label for label in TOPICS if random.random() < 0.45] for _ in range(rows)]
    words = ([word for label in labels for word in random.choice(TOPICS[label], 2)] for labels in lists)
    texts = [" ".join(random.permutation([*each, *random.choice(FILLER, random.integers(4, 7))])) for each in words]
    return pl.DataFrame({"text": texts, "labels": lists})


def topics_of(text):
    return [label for label, words in TOPICS.items() if set(words) & set(text.split())]


def marked_table(rows):
    """Every tenth label is wrong, so that a report quotes some rows."""
    plain = table(rows).with_columns(pl.col("label").replace(dict(zip(TOPICS, MARKED_LABELS, strict=True))))
    label = pl.when(pl.int_range(rows) % 10 == 0).then(pl.col("label").shift(-1)).otherwise("label")
    return plain.select(pl.lit(MARKUP).alias(MARKED_COLUMNS[0]), pl.col("text").alias(MARKED_COLUMNS[1]), label=label)


def topic_of(text):
    return next(label for label, words in TOPICS.items() if set(words) & set(text.split()))


def tokenizer(template="<s> $A </s>", context=64, **options):
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 2), ("</s>", 3)])
    names = dict(zip(("pad_token", "unk_token", "bos_token", "eos_token"), SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, model_max_length=context, **names, **options)


def config(kind, **changes):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    shape = {
        "t5": {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0},
        "bart": {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64},
        "modernbert": shape | {"cls_token_id": 2, "sep_token_id": 3, "local_attention": 4},
    }.get(kind, shape | {"max_position_embeddings": 64, "num_key_value_heads": 2})
    tokens = {"vocab_size": len(VOCABULARY), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    return transformers.AutoConfig.for_model(kind, **shape | tokens | changes)


def model(kind, auto=transformers.AutoModel, **changes):
    torch.manual_seed(0)
    return auto.from_config(config(kind, **changes)).eval()


def saved(folder, network, words):
    network.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def knowing_teacher():
    """A causal model trained to answer `TEMPLATES` on the toy task."""
    network, words = model("llama", transformers.AutoModelForCausalLM), tokenizer("<s> $A")
    optimizer = torch.optim.AdamW(network.parameters(), 1e-2)
    for step in range(120):
        rows = enumerate(table(32, seed=1000 + step).iter_rows())
        lines = [f"{TEMPLATES[i % 3].format(text=text)}\nAnswer: {label}" for i, (text, label) in rows]
        batch = words(lines, padding=True, return_tensors="pt")
        answers = (batch.input_ids == VOCABULARY.index("Answer")).cumsum(1) * batch.attention_mask
        network(batch.input_ids, labels=batch.input_ids.masked_fill(answers == 0, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return network, words


def ignorant_teacher():
    """A causal model that says the same of every text. One with random weights can know a topic by luck."""
    network = model("llama", transformers.AutoModelForCausalLM)
    network.lm_head.weight.data.zero_()
    return network, tokenizer("<s> $A")


def entailment_model(kind="bert", outputs=("contradiction", "neutral", "entailment"), **changes):
    """A model of natural language inference with random weights, and so a weak member of a mixed teacher."""
    words = tokenizer(model_input_names=["input_ids", "token_type_ids", "attention_mask"])
    words.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 2), ("</s>", 3)]
    )
    changes |= {"id2label": dict(enumerate(outputs)), "initializer_range": 0.3}
    return model(kind, transformers.AutoModelForSequenceClassification, **changes), words
