"""Parts of real models that need a rewrite or a ready kernel, at their usual sizes."""

import torch
from torch import nn, rand, randint, randn
from torch.nn import functional


class Function(nn.Module):
    def __init__(self, function, **weights):
        super().__init__()
        self.function = function
        for name, weight in weights.items():
            self.register_buffer(name, weight)

    def forward(self, *inputs):
        return self.function(*inputs, **dict(self.named_buffers()))


def spectrogram(audio, window):
    return torch.stft(audio, len(window), 160, window=window, return_complex=True).abs()


def masked(frames, mask):
    return torch.fft.irfft(torch.fft.rfft(frames) * mask)


def enhanced(audio, window, mask):
    spectrum = torch.stft(audio, 512, 128, window=window, return_complex=True)
    return torch.istft(spectrum * mask, 512, 128, window=window)


def rotary(x, angles):
    turns = torch.polar(torch.ones_like(angles), angles)
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns[:, None]).flatten(3)


def experts(family, tokens, **sizes):
    """One layer's router and experts, as transformers has them."""
    import transformers

    config = transformers.AutoConfig.for_model(
        family, num_hidden_layers=1, vocab_size=8, **sizes
    )
    block = transformers.AutoModel.from_config(config).layers[0].mlp
    return block, randn(1, tokens, config.hidden_size)


def by_rows(messages, targets):
    index = targets[:, None].expand(-1, 64)
    return messages.new_zeros(4000, 64).scatter_reduce(0, index, messages, "sum")


def of(function, *inputs, **weights):
    return Function(function, **weights), *inputs


def positive_definite(*shape):
    roots = randn(*shape)
    return roots @ roots.mT + torch.eye(shape[-1])


MIXTRAL = {"hidden_size": 1024, "intermediate_size": 3584}
QWEN = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 32}

#: Each returns a model and its inputs.
CASES = {
    "`stft(x).abs()`, 30 s at 16 kHz, 400 points": lambda: of(
        spectrogram, randn(1, 480_000), window=torch.hann_window(400)
    ),
    "The same, 1 s, 512 points": lambda: of(
        spectrogram, randn(1, 16_000), window=torch.hann_window(512)
    ),
    "A mask between `rfft` and `irfft`, [1000, 512]": lambda: of(
        masked, randn(1000, 512), rand(1000, 257)
    ),
    "The same, one signal of 16,000": lambda: of(masked, randn(16_000), rand(8001)),
    "A mask between `stft` and `istft`, 4 s": lambda: of(
        enhanced, randn(1, 64_000), window=torch.hann_window(512), mask=rand(257, 1)
    ),
    "Rotary embedding by `polar`, [1, 256, 32, 128]": lambda: of(
        rotary, randn(1, 256, 32, 128), randn(256, 64)
    ),
    "The same, one token": lambda: of(rotary, randn(1, 1, 32, 128), randn(1, 64)),
    "FNet's `fftn(x).real`, [1, 512, 768]": lambda: of(
        lambda x: torch.fft.fftn(x, dim=(1, 2)).real, randn(1, 512, 768)
    ),
    "Mixtral's experts, 2 of 8, a quarter as wide, one token": lambda: experts(
        "mixtral", 1, **MIXTRAL
    ),
    "The same, 64 tokens": lambda: experts("mixtral", 64, **MIXTRAL),
    "Qwen3-MoE's experts, 8 of 32, one token": lambda: experts("qwen3_moe", 1, **QWEN),
    "The same, 32 tokens": lambda: experts("qwen3_moe", 32, **QWEN),
    "VideoMAE's `Conv3d`, 16 frames of 224²": lambda: (
        nn.Conv3d(3, 768, (2, 16, 16), (2, 16, 16)),
        randn(1, 3, 16, 224, 224),
    ),
    "`Conv3d(64, 64, 3)`, 8 frames of 56²": lambda: (
        nn.Conv3d(64, 64, 3, padding=1),
        randn(1, 64, 8, 56, 56),
    ),
    "The same, depthwise": lambda: (
        nn.Conv3d(64, 64, 3, padding=1, groups=64),
        randn(1, 64, 8, 56, 56),
    ),
    "`max_pool3d(x, 3, 2, 1)`, the same input": lambda: of(
        lambda x: functional.max_pool3d(x, 3, 2, 1), randn(1, 64, 8, 56, 56)
    ),
    "`avg_pool3d(x, 2)`, the same input": lambda: of(
        lambda x: functional.avg_pool3d(x, 2), randn(1, 64, 8, 56, 56)
    ),
    "Integer `%`, [100000]": lambda: of(lambda x: x % 7, randint(-99, 99, (100_000,))),
    "float16 `var`, [64, 4096]": lambda: of(
        lambda x: x.var(1), 8 * randn(64, 4096).half()
    ),
    "`argwhere`, [256, 256]": lambda: of(torch.argwhere, rand(256, 256) > 0.9),
    "`multinomial`, one of 128,256": lambda: of(
        lambda p: torch.multinomial(p, 1), rand(1, 128_256)
    ),
    "`histc`, [512, 512] in 256 bins": lambda: of(
        lambda x: x.histc(256, 0, 1), rand(512, 512)
    ),
    "`bincount`, [100000]": lambda: of(torch.bincount, randint(256, (100_000,))),
    "`bucketize`, [100000] in 255 bins": lambda: of(
        torch.bucketize, randn(100_000), randn(255).sort().values
    ),
    "`unique` with counts, [20000]": lambda: of(
        lambda x: x.unique(return_counts=True), randint(2000, (20_000,))
    ),
    "`cumprod`, [1024, 128]": lambda: of(lambda x: x.cumprod(1), rand(1024, 128)),
    "`cummax`, [64, 4096]": lambda: of(lambda x: x.cummax(1)[0], randn(64, 4096)),
    "`kthvalue`, [1, 128256]": lambda: of(
        lambda x: x.kthvalue(128_206)[0], randn(1, 128_256)
    ),
    "`median`, [256, 1024]": lambda: of(lambda x: x.median(1)[0], randn(256, 1024)),
    "`scatter_reduce` with an expanded index, [20000, 64]": lambda: of(
        by_rows, randn(20_000, 64), randint(4000, (20_000,))
    ),
    "`inverse`, one 4 × 4": lambda: of(torch.inverse, positive_definite(4, 4)),
    "`solve`, 256 of 8 × 8": lambda: of(
        torch.linalg.solve, positive_definite(256, 8, 8), randn(256, 8, 1)
    ),
    "`cholesky`, 64 of 16 × 16": lambda: of(
        torch.linalg.cholesky, positive_definite(64, 16, 16)
    ),
    "`qr`, 64 of 16 × 8": lambda: of(
        lambda x: tuple(torch.linalg.qr(x)), randn(64, 16, 8)
    ),
}
