"""One step's loss and gradients, as `pretrain` computes them. Under torchrun it saves them for a test."""

import sys

import numpy as np
import tiny
import torch
import transformers

from stillroom.modeling.devices import Hardware
from stillroom.modeling.process_group import ProcessGroup, join_process_group
from stillroom.pretraining.batches import Piece
from stillroom.pretraining.fitting import Trainer
from stillroom.pretraining.settings import PretrainSettings

SIZES = (9, 30, 2, 17, 41, 5, 5, 23, 12, 3, 36)
WEIGHT = 1 / 150
DOCUMENTS = [np.random.default_rng(number).integers(1, 50, size) for number, size in enumerate(SIZES)]


def model(kind, **changes):
    return tiny.model(kind, transformers.AutoModelForCausalLM, **{"initializer_range": 0.2} | changes)


def packed(network, processes=None, length=48, **settings):
    processes = processes or ProcessGroup()
    total = 0.0
    trainer = Trainer(
        network, PretrainSettings(**settings), length, Hardware(torch.device("cpu"), torch.float32), processes
    )
    for loss in trainer.losses([Piece(tokens, WEIGHT) for tokens in DOCUMENTS]):
        loss.backward()
        total += loss.item()
    return processes.mean(total), {
        name: processes.gather(w.grad) for name, w in network.named_parameters() if w.grad is not None
    }


def separate(network):
    """By transformers' own loss, a document at a time."""
    rows = [torch.tensor(tokens)[None] for tokens in DOCUMENTS]
    loss = sum(network(ids, labels=ids).loss * (ids.numel() - 1) * WEIGHT for ids in rows)
    loss.backward()
    return loss.item(), {name: weight.grad for name, weight in network.named_parameters() if weight.grad is not None}


if __name__ == "__main__":
    with join_process_group("cpu", shard=False) as (processes, _):
        results = {
            (kind, most, shard): packed(model(kind), processes, micro_batch_tokens=most, shard=shard)
            for kind in ("llama", "gpt2")
            for most in (1, 4096)
            for shard in (False, True)
        }
        if processes.is_main:
            torch.save(results, sys.argv[1])
