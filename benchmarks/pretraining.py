"""Real tokens a second and peak memory of `pretrain` and of TRL's SFTTrainer, on a CPU, at equal tokens a step.

    python benchmarks/pretraining.py DATA [ARM ...] [--corpus posts|chats] [--rounds 3]

DATA holds posts/short.jsonl.gz and arc/easy_test.jsonl. A chat is one to three of ARC's questions, each with its answer
as the reply, and every turn is trained on. Every arm trains all the weights with fused AdamW, in the same number type,
in a process of its own. The arms take turns, and each one's first step is not timed. TRL's own default of recomputing
activations is off, which makes it faster. Packed rows that are shorter than a document would cut it.
"""

import argparse
import contextlib
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import polars as pl

TOKENS_PER_STEP, STEPS, DOCUMENTS = 4096, 3, 4000
ARMS = {
    "stillroom": {},
    "stillroom-1024": {"micro_batch_tokens": 1024},
    "trl-padded-8": {"rows": 8},
    "trl-padded-sorted-32": {"rows": 32, "sampling": "group_by_length"},
    "trl-packed-8x64": {"rows": 8, "length": 64},
    "trl-packed-16x64": {"rows": 16, "length": 64},
    "trl-packed-4x256": {"rows": 4, "length": 256},
    "trl-packed-2x256": {"rows": 2, "length": 256},
    "trl-packed-1x512": {"rows": 1, "length": 512},
}


def posts(data):
    return pl.read_ndjson(data / "posts" / "short.jsonl.gz").sample(DOCUMENTS, seed=0).select("text")


def chats(data):
    questions = iter(pl.read_ndjson(data / "arc" / "easy_test.jsonl").iter_rows(named=True))
    conversations = []
    for number in range(1000):
        messages = []
        for row in islice(questions, 1 + number % 3):
            messages.append({"role": "user", "content": row["question"]})
            messages.append({"role": "assistant", "content": row["choices"][row["answer"]]})
        conversations.append(messages)
    return pl.DataFrame({"messages": conversations})


def ours(name, table, folder, **settings):
    from stillroom.modeling.devices import choose_hardware
    from stillroom.modeling.memory import reuse_freed_memory
    from stillroom.modeling.process_group import ProcessGroup
    from stillroom.modeling.training import Schedule, train
    from stillroom.pretraining.corpus import Corpus, store
    from stillroom.pretraining.data_schedule import DataSchedule, Part
    from stillroom.pretraining.documents import causal
    from stillroom.pretraining.fitting import Trainer
    from stillroom.pretraining.settings import PretrainSettings

    reuse_freed_memory()  # The command does so too.
    base, settings = causal(name, False), PretrainSettings(tokens_per_step=TOKENS_PER_STEP, **settings)
    store(table, settings, base, settings, folder)
    data_schedule = DataSchedule([Part("", Corpus(folder), *Corpus(folder).divided(512, 1, ""))], settings)
    trainer = Trainer(base.load(), settings, 512, choose_hardware("cpu"), ProcessGroup())
    marks = []

    def losses(step):
        marks.append((time.perf_counter(), int(data_schedule.spans.lengths[: data_schedule.bounds[step]].sum())))
        if step == STEPS:
            raise StopIteration
        return trainer.losses(data_schedule.pieces(step, "token"))

    schedule = Schedule(steps=len(data_schedule), learning_rate=5e-5, check_every=len(data_schedule), patience=None)
    with trainer.accelerated(), contextlib.suppress(StopIteration):
        train(trainer.model, losses, float, schedule, folder / "state.pt")
    return marks[1:]


def trl(name, table, folder, rows, length=None, sampling="random"):
    import datasets
    import torch
    import transformers
    from trl import SFTConfig, SFTTrainer

    from stillroom.modeling.devices import choose_hardware

    tokenizer, marks, seen = transformers.AutoTokenizer.from_pretrained(name), [], [0]
    chatting = "messages" in table.columns
    column = table.to_series().to_list()
    texts = tokenizer.apply_chat_template(column, tokenize=False) if chatting else column
    row_tokens = length or 1 + statistics.mean(map(len, tokenizer(texts).input_ids))
    config = SFTConfig(
        output_dir=str(folder),
        use_cpu=True,
        bf16=choose_hardware("cpu").dtype == torch.bfloat16,
        packing=bool(length),
        max_length=length or 512,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=round(TOKENS_PER_STEP / (rows * row_tokens)),
        gradient_checkpointing=False,
        train_sampling_strategy=sampling,
        optim="adamw_torch_fused",
        max_steps=STEPS,
        save_strategy="no",
        report_to=[],
    )

    class Counting(SFTTrainer):
        def training_step(self, model, inputs, *rest):
            # Every token but a document's first has a label.
            firsts = (inputs["position_ids"] == 1).sum() if length else len(inputs["labels"])
            seen[0] += int((inputs["labels"] != -100).sum() + firsts)
            return super().training_step(model, inputs, *rest)

    class Marking(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            marks.append((time.perf_counter(), seen[0]))

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    data = datasets.Dataset.from_list(table.to_dicts())
    Counting(model, config, train_dataset=data, processing_class=tokenizer, callbacks=[Marking()]).train()
    return marks


def one_arm(arguments):
    from stillroom.modeling import training
    from stillroom.modeling.devices import choose_hardware
    from stillroom.modeling.pretrained import Pretrained

    training.SAVE_EVERY_SECONDS = 1e9  # Neither side saves.
    table = {"posts": posts, "chats": chats}[arguments.corpus](arguments.data)
    (arm,) = arguments.arms
    with tempfile.TemporaryDirectory() as folder:
        marks = (trl if arm.startswith("trl") else ours)(arguments.model, table, Path(folder), **ARMS[arm])
    rate = (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    weights = Pretrained.open(arguments.model).skeleton().num_parameters()
    ceiling = max(choose_hardware("cpu").flops() for _ in range(10)) / (6 * weights)  # In tokens a second.
    print(json.dumps([rate, megabytes, ceiling]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("arms", nargs="*", default=list(ARMS))
    parser.add_argument("--corpus", choices=["posts", "chats"], default="posts")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--here", action="store_true", help="Run one arm in this process.")
    arguments = parser.parse_args()
    if arguments.here:
        return one_arm(arguments)

    results = {arm: [] for arm in arguments.arms}
    for _ in range(arguments.rounds):
        for arm, rounds in results.items():
            command = [sys.executable, __file__, arguments.data, arm, "--model", arguments.model, "--here"]
            command += ["--corpus", arguments.corpus]
            rounds.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
            print(arm, rounds[-1], file=sys.stderr, flush=True)
    ceiling = max(figures[2] for rounds in results.values() for figures in rounds)
    for arm, rounds in results.items():
        rate, megabytes, _ = map(statistics.median, zip(*rounds, strict=True))
        print(f"{arm}: {rate:.0f} tokens a second, {megabytes:,.0f} MB, {rate / ceiling:.0%} of the matrix rate")
    return None


if __name__ == "__main__":
    main()
