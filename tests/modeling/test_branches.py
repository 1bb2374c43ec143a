import numpy as np
import pytest
import tiny
import transformers

from stillroom.modeling.branches import Branch, PlainReader, TreeReader

WINDOWED = {"sliding_window": 4, "head_dim": 16}
KINDS = {
    "llama": {},
    "gpt2": {},
    "qwen2": {},
    "mistral": WINDOWED,
    "gemma3_text": WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]},
}


def causal(kind, **changes):
    return tiny.model(kind, transformers.AutoModelForCausalLM, initializer_range=0.3, **changes)


def walk(reader, trunk):
    tip = reader.start(trunk)
    first = reader.read([Branch(tip, [9, 8, 7], 2), Branch(tip, [5]), Branch(tip, [9, 4, 4, 6, 7], 5)])
    second = reader.read([Branch(first[2][0], [11, 12]), Branch(first[0][0], [13]), Branch(first[0][0], [14, 15], 2)])
    return np.vstack([log_probs for _, log_probs in (*first, *second)])


@pytest.mark.parametrize("kind", KINDS)
def test_the_tree_gives_what_each_path_gives_alone(kind):
    network = causal(kind, **KINDS[kind])
    tree = TreeReader(network)

    assert TreeReader.suits(network)
    for trunk in ([5, 6, 7, 8, 9, 10], [5, 6, 7, 20, 21], [5, 6], [], [30]):
        np.testing.assert_allclose(walk(tree, trunk), walk(PlainReader(network), trunk), atol=2e-4)


def test_a_trunk_is_read_only_as_far_as_it_differs_from_the_last():
    network = causal("llama")
    tree = TreeReader(network)
    walk(tree, [5, 6, 7, 8])
    read = []
    with network.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.extend(inputs[0][0].tolist())):
        tree.start([5, 6, 7, 20, 21])

    assert read == [20, 21]


@pytest.mark.parametrize("kind", ["bloom", "mamba", "mpt"])
def test_a_model_with_its_own_idea_of_position_gets_no_tree(kind):
    assert not TreeReader.suits(causal(kind))
