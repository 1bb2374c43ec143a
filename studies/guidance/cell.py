"""Samples under each constraint: at one scale, or in pairs from both back ends. Arrays are `[patterns, samples]`."""

import time
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import stillroom as sr
from stillroom.constraints.guide import Guide
from stillroom.generation.continuous import folder
from stillroom.generation.diffusion import train_diffusion
from stillroom.generation.models import open_sampler
from stillroom.generation.settings import DiffusionSettings, GenerateSettings
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.batches import Piece
from stillroom.pretraining.probes.reader import Reader
from studies.guidance.design import PATTERNS, RIVALS
from studies.runner import Bench, Cell, Result, locked
from studies.statistics import pairs_needed

PILOT_SEED = 1000


def run(bench: Bench, cell: Cell) -> Result:
    kind, strength = cell.arm.split("-")
    if kind in RIVALS:
        return _pairs(bench, float(strength), cell.seed, 2, kind)
    if kind == "scale":
        drawn = _drawn(bench, float(strength), "fused", cell.seed, bench.scale.swept)
        return drawn | {"nats": _nats_a_token(bench, drawn["texts"])}

    # One pair in each direction is added, since a pilot with none that differ does not show that none can.
    pilot = bench.shared(f"pilot-{strength}", lambda: _pairs(bench, float(strength), PILOT_SEED, bench.scale.pilot))
    differing, step = int((pilot["fused held"] != pilot["autograd held"]).sum()), len(PATTERNS) * bench.scale.seeds[0]
    pairs = pairs_needed((differing + 2) / (pilot["fused held"].size + 2), bench.scale.margin, step)
    return _pairs(bench, float(strength), cell.seed, pairs // step) | {
        "pilot": np.array([differing, pilot["fused held"].size])
    }


def _pairs(bench: Bench, strength: float, seed: int, samples: int, other: str = "autograd") -> Result:
    return {
        f"{name} {key}": values
        for name in ("fused", other)
        for key, values in _drawn(bench, strength, name, seed, samples).items()
    }


def _drawn(bench: Bench, strength: float, backend: str, seed: int, samples: int) -> Result:
    settings = GenerateSettings(steps=bench.scale.steps, guidance={"scale": strength}, device=bench.device)
    drawn, start = [], time.process_time()
    for number, pattern in enumerate(PATTERNS):
        sampler = open_sampler(_denoiser(bench), sr.Constraint.from_regex(pattern), settings)
        with patch.object(sampler.guide, "log_prob", partial(_log_prob, sampler.guide, backend)):
            torch.manual_seed(seed * len(PATTERNS) + number)
            drawn.append(sampler.draw([[]] * samples))
    return {
        "held": np.array([[sample.matched_unaided for sample in row] for row in drawn]),
        "texts": np.array([[sample.text for sample in row] for row in drawn]),
        "seconds": np.array(time.process_time() - start),
    }


def _log_prob(guide: Guide, backend: str, logits: torch.Tensor) -> torch.Tensor:
    if backend in ("fused", "nudged"):
        return Guide.log_prob(guide, logits=logits) * (1 if backend == "fused" else 1.000001)
    return Guide.log_prob(guide, logits=logits.double() if backend == "exact" else logits, backend="autograd")


@cache
def _denoiser(bench: Bench) -> Path:
    out, scale = bench.folder / "denoiser", bench.scale
    with locked(out, wait=True):
        if not folder.locate(str(out)):
            settings = DiffusionSettings(preset=scale.preset, steps=scale.training_steps, device=bench.device)
            train_diffusion(bench.data / "imdb" / "train.csv.gz", out, settings)
    return out


def _nats_a_token(bench: Bench, texts: np.ndarray) -> np.ndarray:
    judge = Reader(Pretrained.open(bench.scale.judge), bench.hardware.device)
    words = judge.source.tokenizer
    pieces = [Piece(np.array([words.bos_token_id, *words.encode(text)])) for text in texts.ravel().tolist()]
    return (judge.nats(pieces, None) / list(map(len, pieces))).reshape(texts.shape)
