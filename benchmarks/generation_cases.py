"""The models and the extraction task that the generation benchmarks share."""

import random

CAUSAL, MASKED = "HuggingFaceTB/SmolLM2-135M-Instruct", "answerdotai/ModernBERT-base"
PERPLEXITY_MODEL = "openai-community/gpt2"

ORDER = {
    "type": "object",
    "properties": {
        "customer": {"type": "string"},
        "item": {"type": "string"},
        "quantity": {"type": "integer", "minimum": 1},
        "city": {"type": "string"},
        "urgent": {"type": "boolean"},
    },
    "required": ["customer", "item", "quantity", "city", "urgent"],
    "additionalProperties": False,
}
MESSAGES = (
    "Hello, this is {customer}. Please send {quantity} {item} to {city}. {haste}",
    "{haste} We need {item} in {city}, {quantity} of them. Regards, {customer}",
    "Order from {customer} ({city}): {quantity} {item}. {haste}",
    "Could you ship {quantity} {item} to our {city} office? {haste} My name is {customer}.",
)
GIVEN_NAMES = ("Maria", "Tom", "Aisha", "Kenji", "Zoë", "Omar", "Ingrid", "José")
FAMILY_NAMES = ("Lopez", "Reed", "Khan", "Sato", "O'Neill", "Haddad", "Berg", "Müller")
ITEMS = ("lamps", "chairs", "desks", "monitors", "kettles", "ladders", "printers", "blankets")
CITIES = ("Lisbon", "Leeds", "Nairobi", "Osaka", "São Paulo", "Denver", "Kraków", "Perth")


def orders(count):
    """Made-up orders: each one's prompt, and its fields."""
    luck = random.Random(0)
    for _ in range(count):
        fields = {"customer": f"{luck.choice(GIVEN_NAMES)} {luck.choice(FAMILY_NAMES)}", "item": luck.choice(ITEMS)}
        fields |= {"quantity": luck.randint(2, 250), "city": luck.choice(CITIES), "urgent": luck.random() < 0.5}
        haste = "It is urgent." if fields["urgent"] else "There is no hurry."
        yield f"Extract the order: {luck.choice(MESSAGES).format(**fields, haste=haste)}", fields
