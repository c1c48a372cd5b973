"""Tiny seeded models of Hugging Face's architectures."""

import pytest
import torch
import transformers
from transformers.integrations.executorch import convert_and_export_with_cache

import cinn_py as cinn
from cinn_py.frontend.torch import record_graphs
from tests.torch.test_backend import compiled

SIZES = {"vocab_size": 50, "hidden_size": 96, "num_hidden_layers": 1, "num_attention_heads": 6}
TOKENS = torch.tensor([[3, 14, 15, 9, 26, 5]])


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def test_a_model_from_a_safetensors_file_generates_the_tokens_of_eager_mode(tmp_path):
    config = transformers.GPT2Config(**SIZES, initializer_range=0.5, bos_token_id=None, eos_token_id=None)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    expected = model.generate(TOKENS, max_new_tokens=6, do_sample=False)
    model.forward = compiled(model.forward, dynamic=True)
    with record_graphs() as recording:
        assert torch.equal(model.generate(TOKENS, max_new_tokens=6, do_sample=False), expected)
    assert len(set(expected[0, 6:].tolist())) > 1
    for graph in recording.graphs:
        assert not graph.unfrozen and not graph.copied
        assert "flash_attention" in {op for step in graph.executable.steps for op in step.ops}


@pytest.mark.filterwarnings("ignore:While compiling, we found certain side effects")
def test_the_export_with_a_static_cache_decodes_in_steps_that_never_move_the_cache():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, intermediate_size=8, num_key_value_heads=2))
    cache = {"batch_size": 1, "max_cache_len": 2048}
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=cache
    )
    decoder = cinn.compile(cinn.from_torch(convert_and_export_with_cache(model.eval())))
    steps = [torch.from_numpy(decoder(TOKENS[:, i : i + 1], [i])[0]) for i in range(6)]
    torch.testing.assert_close(torch.cat(steps, 1), model(TOKENS).logits)
    assert [step.ops[-1] for step in decoder.steps if step.bytes >= decoder.state["key_cache_0"].nbytes] == [
        "flash_attention"
    ]
    assert {"scale_by_rms", "rotate_halves"} <= {op for step in decoder.steps for op in step.ops}


def test_an_encoder_takes_a_padding_mask_and_names_its_outputs():
    model = transformers.BertModel(transformers.BertConfig(**SIZES, intermediate_size=8)).eval()
    arguments = TOKENS.repeat(2, 1), (torch.arange(6) < torch.tensor([[6], [4]])).long()
    program = cinn.from_torch(torch.export.export(model, arguments))
    assert [spec.name for spec in program.outputs] == ["last_hidden_state", "pooler_output"]
    ours = cinn.compile(program, ["last_hidden_state", "output1"])(*arguments)
    torch.testing.assert_close([*map(torch.from_numpy, ours)], [*model(*arguments).values()])
