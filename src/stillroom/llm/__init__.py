"""Asking a language model: the prompts, an OpenAI-compatible client, its replies and the answer cache."""
