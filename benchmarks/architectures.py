"""Small copies of public architectures from transformers: the real code, and random weights."""

import torch
import transformers
from torch.utils._pytree import tree_leaves

#: A configuration gets those of these that it has.
SMALL = {
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "moe_intermediate_size": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 128,
    "pad_token_id": 0,
    "image_size": 32,
    "patch_size": 8,
    "num_frames": 4,
    "use_cache": False,
}
EXPERTS = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
SEQUENCES = {"decoder_layers": 1, "decoder_attention_heads": 2} | dict.fromkeys(
    ("encoder_ffn_dim", "decoder_ffn_dim"), 48
)
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}


def text():
    return {"input_ids": torch.randint(1, 128, (1, 12))}


def translation():
    return text() | {"decoder_input_ids": torch.randint(1, 128, (1, 5))}


def image():
    return {"pixel_values": torch.randn(1, 3, 32, 32)}


def video():
    return {"pixel_values": torch.randn(1, 4, 3, 32, 32)}


def sound():
    return {"input_values": torch.randn(1, 1600)}


#: By transformers' name: its inputs, and what else makes it small.
ARCHITECTURES = {
    "audio-spectrogram-transformer": (
        lambda: {"input_values": torch.randn(1, 40, 32)},
        {"max_length": 40, "num_mel_bins": 32},
    ),
    "bart": (translation, SEQUENCES),
    "bert": (text, {}),
    "bloom": (text, {}),
    "clip_vision_model": (image, {}),
    "convnext": (image, STAGES | {"num_stages": 2, "patch_size": 4}),
    "deberta-v2": (text, {"relative_attention": True, "position_buckets": 8}),
    "deepseek_v3": (
        text,
        {"first_k_dense_replace": 0, "n_routed_experts": 8, "n_group": 2}
        | {"topk_group": 1, "num_experts_per_tok": 2, "q_lora_rank": 16}
        | {"kv_lora_rank": 16, "qk_rope_head_dim": 16},
    ),
    "dinov2": (image, {}),
    "fnet": (text, {}),
    "gemma3_text": (text, {}),
    "gpt2": (text, {}),
    "gpt_oss": (text, EXPERTS),
    "granitemoe": (text, EXPERTS),
    "lfm2": (text, {"num_hidden_layers": 2, "full_attn_idxs": [1]}),
    "llama": (text, {}),
    "llama4_text": (text, EXPERTS | {"intermediate_size_mlp": 48}),
    "mamba": (text, {}),
    "mixtral": (text, EXPERTS),
    "mobilenet_v2": (image, {"depth_multiplier": 0.25}),
    "modernbert": (text, {}),
    "phi3": (text, {}),
    "qwen3": (text, {}),
    "qwen3_moe": (text, EXPERTS),
    "resnet": (image, STAGES | {"embedding_size": 8}),
    "segformer": (
        image,
        STAGES | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2]},
    ),
    "swin": (
        image,
        {"depths": [2], "num_heads": [2], "window_size": 2, "embed_dim": 16},
    ),
    "t5": (translation, {"d_ff": 48, "num_decoder_layers": 1}),
    "timesformer": (video, {}),
    "videomae": (video, {}),
    "vit": (image, {}),
    "vivit": (video, {"tubelet_size": [2, 8, 8]}),
    "wav2vec2": (sound, {"conv_dim": [8] * 7}),
    "whisper": (
        lambda: {
            "input_features": torch.randn(1, 80, 40),
            "decoder_input_ids": torch.randint(1, 128, (1, 5)),
        },
        SEQUENCES | {"max_source_positions": 20},
    ),
}


class Positional(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        results = self.model(**dict(zip(self.names, tensors, strict=True)))
        return tuple(filter(torch.is_tensor, tree_leaves(results)))


def exported(name):
    torch.manual_seed(0)
    make_inputs, own = ARCHITECTURES[name]
    usual = transformers.AutoConfig.for_model(name)
    settings = {
        usual.attribute_map.get(key, key): value
        for key, value in (SMALL | own).items()
        if key in own or hasattr(usual, key)
    }
    config = transformers.AutoConfig.for_model(name, **settings)
    inputs = make_inputs()
    model = Positional(transformers.AutoModel.from_config(config), list(inputs))
    return torch.export.export(model.eval(), tuple(inputs.values()))
