import languages
import pytest
import tiny
import transformers


def speaking(kind, auto, tokenizer, **changes):
    ids = {"vocab_size": len(tokenizer) + 3, "eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 0}
    return tiny.model(kind, auto, initializer_range=0.5, **ids | changes)


@pytest.fixture(scope="session")
def causal():
    """A random model, which has no wish to stop or to close a bracket."""
    tokenizer = languages.byte_level()
    tokenizer.chat_template = tiny.CHAT
    return speaking("llama", transformers.AutoModelForCausalLM, tokenizer, max_position_embeddings=400), tokenizer


@pytest.fixture(scope="session")
def masked():
    tokenizer = languages.byte_level()
    tokenizer.add_special_tokens({"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"})
    return speaking("modernbert", transformers.AutoModelForMaskedLM, tokenizer, max_position_embeddings=80), tokenizer


@pytest.fixture(scope="session")
def seq2seq():
    tokenizer = languages.byte_level()
    return speaking("t5", transformers.AutoModelForSeq2SeqLM, tokenizer), tokenizer


@pytest.fixture(scope="session")
def folders(tmp_path_factory, causal, masked, seq2seq, continuous):
    models = {"causal": causal, "masked": masked, "seq2seq": seq2seq}
    return {kind: tiny.saved(tmp_path_factory.mktemp(kind), *parts) for kind, parts in models.items()} | {
        "continuous": str(continuous)
    }


@pytest.fixture(scope="session")
def continuous(tmp_path_factory):
    """It has learned next to nothing, like the other models here."""
    from stillroom.generation.diffusion import train_diffusion
    from stillroom.generation.settings import DiffusionSettings

    out = tmp_path_factory.mktemp("continuous")
    train_diffusion(tiny.table(20).select("text"), out, DiffusionSettings(steps=1, length=32, batch_size=2))
    return out
