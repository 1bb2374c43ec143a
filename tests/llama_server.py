"""A real llama-server on loopback, with a GGUF file written from a Hugging Face Llama model."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

import gguf
import openai

from stillroom.inference.runtime import usable_cores


def write_gguf(model, tokenizer, path):
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids, added = range(config.vocab_size), tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in ids])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # transformers rotates a head's two halves against each other, and llama.cpp its neighbouring entries.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        array = weight.detach().half() if weight.ndim == 2 else weight.detach()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array.numpy())

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(path, key):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = ["llama-server", "--model", path, "--host", "127.0.0.1", "--port", port, "--api-key", key]
    line += ["--ctx-size", 4096, "--threads", usable_cores()]
    url, log = f"http://127.0.0.1:{port}/v1", path.with_suffix(".log")

    with log.open("w") as output, subprocess.Popen(list(map(str, line)), stdout=output, stderr=output) as process:
        try:
            while not _ready(url, key):
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


def _ready(url, key):
    try:
        return bool(openai.OpenAI(base_url=url, api_key=key, max_retries=0).models.list().data)
    except openai.APIError:
        return False
