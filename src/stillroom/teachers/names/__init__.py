"""The teachers that work from the labels' names: similarity, entailment, and the mixture of them with prompts."""
