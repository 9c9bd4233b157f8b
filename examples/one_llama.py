"""One Llama, one seed, four programs: transformers, torchtitan, Megatron-core and Flax.

No checkpoint is written and no weight is copied from one model to another. Each is filled from a
plan and the seed, and all four give the same logits. It runs on a CPU:

    pip install transformers "torchtitan==0.4.*" megatron-core flax
    python examples/one_llama.py [SEED]
"""

import contextlib
import re
import sys
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models import llama3
from torchtitan.models.common import ComplexRoPE
from torchtitan.models.common.attention import InnerAttention
from torchtitan.models.common.config_utils import make_gqa_config

import seedbed.jax
import seedbed.torch

# The sizes of torchtitan's debug model, with grouped queries.
VOCAB, WIDTH, HIDDEN, LAYERS, HEADS, GROUPS, HEAD = 2048, 256, 768, 6, 8, 2, 32
EPSILON, THETA = 1e-5, 10_000
TOKENS = torch.arange(16)[None] * 127
POSITIONS = torch.arange(16)[None]


def make():
    """Its init code gives the plan for all four."""
    config = transformers.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=GROUPS,
        rms_norm_eps=EPSILON,
    )
    return transformers.LlamaForCausalLM(config)


def in_transformers(plan, seed):
    with torch.device("meta"):
        model = make()
    seedbed.torch.init_(model, plan, seed)
    return model(TOKENS).logits[0]


class CpuAttention(InnerAttention):
    """In place of torchtitan's kernels, which are made for GPUs."""

    @dataclass(kw_only=True, slots=True)
    class Config(InnerAttention.Config):
        pass

    def __init__(self, config):
        super().__init__()

    def forward(self, q, k, v, attention_metadata, **options):
        q, k, v = (each.transpose(0, 1) for each in (q, k, v))
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, **options)
        return out.transpose(0, 1)


def in_torchtitan(plan, seed):
    config = llama3.build_model_config("debugmodel", parallelism=ParallelismConfig())
    for layer in config.layers:
        layer.attention = make_gqa_config(
            dim=WIDTH,
            n_heads=HEADS,
            n_kv_heads=GROUPS,
            rope=ComplexRoPE.Config(dim=HEAD, theta=THETA, max_context_length=16),
            inner_attention=CpuAttention.Config(),
            wqkv_param_init={},
            wo_param_init={},
            enable_sp=False,
        )
    model = config.build()
    adapter = model.state_dict_adapter_cls(config, None)  # torchtitan's own converter
    seedbed.torch.init_(model, seedbed.torch.convert(plan, adapter.from_hf), seed)
    return model(TOKENS[0])


def to_megatron(weights):
    """Megatron-core has no converter. It fuses q, k and v group by group, and the gate with up."""
    result = {
        "embedding.word_embeddings.weight": weights["model.embed_tokens.weight"],
        "decoder.final_layernorm.weight": weights["model.norm.weight"],
        "output_layer.weight": weights["lm_head.weight"],
    }
    for i in range(LAYERS):
        w = {name.split(".")[-2]: each for name, each in weights.items() if f".{i}." in name}
        qkv = [w[f"{each}_proj"].view(GROUPS, -1, WIDTH) for each in "qkv"]
        layer = {
            "input_layernorm": w["input_layernorm"],
            "self_attention.linear_qkv": torch.cat(qkv, dim=1).view(-1, WIDTH),
            "self_attention.linear_proj": w["o_proj"],
            "pre_mlp_layernorm": w["post_attention_layernorm"],
            "mlp.linear_fc1": torch.cat([w["gate_proj"], w["up_proj"]]),
            "mlp.linear_fc2": w["down_proj"],
        }
        result |= {f"decoder.layers.{i}.{name}.weight": each for name, each in layer.items()}
    return result


def in_megatron(plan, seed):
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=WIDTH,
        ffn_hidden_size=HIDDEN,
        num_attention_heads=HEADS,
        num_query_groups=GROUPS,
        normalization="RMSNorm",
        layernorm_epsilon=EPSILON,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        use_cpu_initialization=True,
        perform_initialization=False,
    )
    layers = get_gpt_layer_local_spec(normalization="RMSNorm")
    model = GPTModel(config, layers, VOCAB, 16, position_embedding_type="rope", rotary_base=THETA)
    seedbed.torch.init_(model, seedbed.torch.convert(plan, to_megatron), seed)
    is_hidden = torch.ones(1, 1, 16, 16, dtype=torch.bool).triu(1)
    return model.eval()(TOKENS, POSITIONS, is_hidden)[0]


def start_megatron_on_a_cpu():
    torch.jit.script = lambda function: function  # Megatron 0.16 needs it; PyTorch 2.16 lacks it
    torch.cuda.current_device = lambda: "cpu"
    from megatron.core import parallel_state, tensor_parallel
    from megatron.core.models.common.embeddings import RotaryEmbedding

    # Megatron 0.21 would cache the angles on a GPU.
    RotaryEmbedding.forward = lambda self, length, **_: self.get_emb(length)
    tensor_parallel.get_cuda_rng_tracker().fork = contextlib.nullcontext
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    parallel_state.initialize_model_parallel()


def rotate(x):
    angles = jnp.arange(len(x))[:, None, None] * THETA ** -(jnp.arange(0, HEAD, 2) / HEAD)
    a, b = jnp.split(x, 2, axis=-1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


class FlaxLayer(nn.Module):
    @nn.compact
    def __call__(self, x):
        def dense(name, features, x):
            return nn.DenseGeneral(features, use_bias=False, name=name)(x)

        h = nn.RMSNorm(EPSILON, name="input_layernorm")(x)
        q = rotate(dense("q_proj", (HEADS, HEAD), h))
        k = rotate(dense("k_proj", (GROUPS, HEAD), h))
        h = jax.nn.dot_product_attention(q, k, dense("v_proj", (GROUPS, HEAD), h), is_causal=True)
        x += dense("o_proj", WIDTH, h.reshape(-1, WIDTH))
        h = nn.RMSNorm(EPSILON, name="post_attention_layernorm")(x)
        h = nn.silu(dense("gate_proj", HIDDEN, h)) * dense("up_proj", HIDDEN, h)
        return x + dense("down_proj", WIDTH, h)


class FlaxLlama(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCAB, WIDTH, name="embed_tokens")(tokens)
        for i in range(LAYERS):
            x = FlaxLayer(name=str(i))(x)
        return nn.Dense(VOCAB, use_bias=False, name="lm_head")(nn.RMSNorm(EPSILON, name="norm")(x))


def to_flax(weights):
    """A kernel is a weight transposed, and those of q, k and v have an axis of heads."""
    result = {}
    for name, weight in weights.items():
        path = re.sub(r"model\.|layers\.|self_attn\.|mlp\.|\.weight", "", name)
        if "embed" in path or "norm" in path:
            result[f"{path}.{'scale' if 'norm' in path else 'embedding'}"] = weight
        elif path.endswith((".q_proj", ".k_proj", ".v_proj")):
            result[f"{path}.kernel"] = weight.T.unflatten(1, (-1, HEAD))
        else:
            result[f"{path}.kernel"] = weight.T
    return result


def in_flax(plan, seed):
    params = seedbed.jax.init(seedbed.torch.convert(plan, to_flax), seed)
    return jax.jit(FlaxLlama().apply)({"params": params}, TOKENS[0].numpy())


@torch.no_grad()
def main(seed):
    start_megatron_on_a_cpu()
    plan = seedbed.torch.trace(make)
    expected = np.asarray(in_transformers(plan, seed))
    for program in (in_transformers, in_torchtitan, in_megatron, in_flax):
        logits = np.asarray(program(plan, seed))
        name, distance = program.__name__.removeprefix("in_"), abs(logits - expected).max()
        print(f"{name:12} {logits[-1, :3]} ...  largest difference {distance:.1e}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 42)
