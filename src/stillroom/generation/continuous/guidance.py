"""Ancestral sampling (arXiv 2107.00630, eq. 33), steered by the gradient of the constraint (arXiv 2602.12468)."""

from typing import Any

import torch

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.decoding import FREE
from stillroom.generation.continuous.network import Denoiser, signal_and_noise
from stillroom.generation.sampler import Sample, Sampler, Tokens
from stillroom.generation.settings import GenerateSettings

STEPS = 256
SCORE_TEMPERATURE = 0.9  # PLAID's. It removes a little more noise than the model asks for, which gives plainer text.


class ContinuousSampler(Sampler):
    kind, options = "continuous", ("steps", "guidance")

    def __init__(self, network: Denoiser, tokenizer: Any, rule: Constraint, settings: GenerateSettings) -> None:
        super().__init__(tokenizer, rule, settings, min(64, network.shape.length), [tokenizer.eos_token_id])
        self.network = network.requires_grad_(False)

    @property
    def room(self) -> int:
        return self.network.shape.length - (self.settings.max_tokens or self.guide.min_tokens or 1)

    def encode(self, prompt: str) -> Tokens:
        return self.tokenizer.encode(prompt, add_special_tokens=False, split_special_tokens=True)

    @torch.no_grad()
    def draw(self, prompts: list[Tokens]) -> list[Sample]:
        logits = self.denoised(prompts)
        samples = []
        for tokens, plain in zip(self.guide.best(logits=logits).tolist(), logits.argmax(2).tolist(), strict=True):
            samples.append(self.sample_of(tokens, self.fills_budget(tokens), matched_unaided=tokens == plain))
        return samples

    @torch.no_grad()
    def denoised(self, prompts: list[Tokens]) -> torch.Tensor:
        """The last logits of the positions to be written."""
        network, shape, embeddings = self.network, self.network.shape, self.network.embeddings()
        span = slice(len(prompts[0]), min(len(prompts[0]) + self.budget, shape.length))

        # The prompt, and the end tokens beyond the budget, are known: their estimate is their own embedding.
        after = self.end_tokens * (shape.length - span.stop if shape.padded else 0)
        known = torch.tensor(
            [row + [FREE] * (span.stop - span.start) + after for row in prompts], device=embeddings.device
        )
        clean, is_known = embeddings[known], (known != FREE)[..., None]

        levels = network.noise_levels((self.settings.steps or STEPS) + 1)
        latent, estimate = torch.randn_like(clean), torch.zeros_like(clean)
        for gamma, following, scale in zip(levels, levels[1:], self._scales(len(levels) - 1), strict=False):
            alpha, sigma = signal_and_noise(gamma)
            logits, pull = self._looked_at(latent, gamma, estimate, span, scale > 0)
            estimate = clean.where(is_known, network.estimate(logits))

            target = (
                latent - (latent - alpha * estimate) / SCORE_TEMPERATURE
            ) / alpha + scale * sigma**2 / alpha * pull
            latent = ancestral_step(latent, clean.where(is_known, target), gamma, following)
        return network(latent, levels[-1].expand(len(latent)), estimate)[:, span]

    def _looked_at(
        self, latent: torch.Tensor, gamma: torch.Tensor, estimate: torch.Tensor, span: slice, guided: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits, and `∇ log Z` in the latent."""
        with torch.set_grad_enabled(guided):
            latent = latent.detach().requires_grad_(guided)
            logits = self.network(latent, gamma.expand(len(latent)), estimate)
            if not guided:
                return logits, torch.zeros_like(latent)
            written = logits if (span.start, span.stop) == (0, logits.shape[1]) else logits[:, span]
            accepted = self.guide.log_prob(logits=written)
            return logits.detach(), torch.autograd.grad(accepted.sum(), latent)[0]

    def _scales(self, steps: int) -> list[float]:
        rising = (2 * torch.arange(steps) + 1) / steps
        shape = {"constant": torch.ones(steps), "rising": rising, "falling": 2 - rising}
        return (self.settings.guidance.scale * shape[self.settings.guidance.schedule]).tolist()


def ancestral_step(
    latent: torch.Tensor, clean: torch.Tensor, gamma: torch.Tensor, following: torch.Tensor
) -> torch.Tensor:
    """A draw of the latent at the lower noise level `following`, given this one and the clean embeddings."""
    alpha, (next_alpha, next_sigma) = signal_and_noise(gamma)[0], signal_and_noise(following)
    fresh = (-(following - gamma).expm1()).clamp(min=0)
    mean = next_alpha * ((1 - fresh) * latent / alpha + fresh * clean)
    return mean + next_sigma * fresh.sqrt() * torch.randn_like(latent)
