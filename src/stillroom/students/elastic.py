"""An elastic model as a student."""

import numpy as np
import torch

from stillroom.core.series import UNIT
from stillroom.data.targets import Targets
from stillroom.elastic.config import ElasticConfig, Objective
from stillroom.elastic.model import ElasticSSM, pooled
from stillroom.elastic.objectives import budget_loss
from stillroom.students.heads import Head
from stillroom.students.networks import Outputs, Student


class ElasticStudent(Student):
    backbone: ElasticSSM

    def __init__(self, config: ElasticConfig, objective: Objective, seed: int) -> None:
        super().__init__()
        self.backbone = ElasticSSM(config)
        self.head = Head()
        self.objective = objective
        self.seed = seed

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, budget: int | None = None) -> Outputs:
        inputs, mask = input_ids, attention_mask
        if channels := self.backbone.config.features:  # The ids are a series in fixed point.
            inputs, mask = input_ids.unflatten(1, (-1, channels)) / UNIT, attention_mask[:, ::channels]
        states, real = self.backbone._states(inputs, mask, self.backbone._budget(budget))
        with torch.autocast(input_ids.device.type, enabled=False):
            general, specific, last = (pooled(states[index].float(), real) for index in (0, -2, -1))
            logits, log_precision = self.read(last)
            return Outputs(logits, general, specific, last, log_precision)

    def read(self, last: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """From the mean of the last block's outputs to the head's."""
        features = self.backbone.norm(last)
        return self.head(self.backbone.head(features), torch.nn.functional.normalize(features))

    def loss(
        self, input_ids: torch.Tensor, mask: torch.Tensor, targets: Targets, step: int, batch: Targets | None = None
    ) -> torch.Tensor:
        def run(budget: int) -> tuple[torch.Tensor, torch.Tensor]:
            outputs = self(input_ids, mask, budget)
            return self.head.loss(outputs.logits, outputs.log_precision, targets, batch), outputs.logits

        config = self.backbone.config
        drawn = int(np.random.default_rng([self.seed, step, 1]).choice(config.budgets))
        budget = config.channels if self.objective == "fixed" else drawn
        return budget_loss(self.objective, run, budget, config.channels)
