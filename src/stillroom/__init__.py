"""Distil a slow LLM ensemble into a one-pass text classifier that knows when to abstain.

The names in `__all__` are the whole public interface. They are imported on first use, so that predicting never pays
for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stillroom.core.extras import installed

if TYPE_CHECKING:
    from stillroom.constraints.constraint import Constraint
    from stillroom.core.errors import StillroomError
    from stillroom.distillation.pipeline import distill
    from stillroom.elastic.config import ElasticConfig
    from stillroom.elastic.model import ElasticSSM
    from stillroom.estimator import DistilledClassifier
    from stillroom.generation.pipeline import generate
    from stillroom.inference.classifier import Classifier
    from stillroom.inference.counting import count
    from stillroom.labelling.certification import certify
    from stillroom.pretraining.collator import PackedCollator
    from stillroom.pretraining.packing import pack
    from stillroom.pretraining.pipeline import pretrain
    from stillroom.pretraining.probes.pipeline import probe
    from stillroom.serving.labelling.process import label

__all__ = [
    "Classifier",
    "Constraint",
    "DistilledClassifier",
    "ElasticConfig",
    "ElasticSSM",
    "PackedCollator",
    "StillroomError",
    "certify",
    "count",
    "distill",
    "generate",
    "label",
    "pack",
    "pretrain",
    "probe",
]

_HOMES = {
    "Classifier": "inference.classifier",
    "Constraint": "constraints.constraint",
    "DistilledClassifier": "estimator",
    "ElasticConfig": "elastic.config",
    "ElasticSSM": "elastic.model",
    "PackedCollator": "pretraining.collator",
    "StillroomError": "core.errors",
    "certify": "labelling.certification",
    "count": "inference.counting",
    "distill": "distillation.pipeline",
    "generate": "generation.pipeline",
    "label": "serving.labelling.process",
    "pack": "pretraining.packing",
    "pretrain": "pretraining.pipeline",
    "probe": "pretraining.probes.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stillroom' has no attribute {name!r}")
    with installed():
        return getattr(import_module(f"stillroom.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
