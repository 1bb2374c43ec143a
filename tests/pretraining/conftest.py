import pytest
import tiny
import transformers


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """Its padding token is its end token, as in many published models."""
    words = tiny.tokenizer("<s> $A", context=256, chat_template=tiny.CHAT)
    words.pad_token = words.eos_token
    network = tiny.model("llama", transformers.AutoModelForCausalLM, max_position_embeddings=256, pad_token_id=None)
    return tiny.saved(tmp_path_factory.mktemp("base"), network, words)


@pytest.fixture(scope="session")
def posts(tmp_path_factory):
    tiny.table(600).select("text").write_csv(path := tmp_path_factory.mktemp("posts") / "posts.csv")
    return path
