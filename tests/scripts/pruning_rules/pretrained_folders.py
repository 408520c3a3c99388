"""Trains a GPT-2 and a Mixtral, new ("save") or saved ("reload"), and prints their sparsity."""

import sys

import torch
import transformers

sizes = {"vocab_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}


def trained(model):
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.arange(32).view(4, 8)
    for _ in range(7):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    weights = torch.cat([p.flatten() for p in model.parameters() if p.ndim > 1])
    print(f"{(weights == 0).float().mean():.1%}")
    return model


def save():
    config = transformers.GPT2Config(n_positions=8, **sizes)
    trained(transformers.GPT2LMHeadModel(config)).save_pretrained("gpt2")
    config = transformers.MixtralConfig(intermediate_size=16, num_key_value_heads=2, **sizes)
    trained(transformers.MixtralForCausalLM(config)).save_pretrained(
        "experts", max_shard_size="4KB"
    )


def reload():
    for name in ("gpt2", "experts"):
        trained(transformers.AutoModelForCausalLM.from_pretrained(name))


globals()[sys.argv[1]]()
