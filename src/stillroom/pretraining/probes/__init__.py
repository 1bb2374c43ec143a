"""What a causal model can do: predict text, answer multiple-choice questions, and retrieve from its context."""
