import torch


def reference(x, start, base, rotary_dim, interleaved):
    if rotary_dim % 2 or not 0 < rotary_dim <= x.shape[-1]:
        raise ValueError("rotary_dim must be even and fit x")
    positions = torch.arange(x.shape[-2], dtype=torch.float64) + start
    exponents = torch.arange(0, rotary_dim, 2, dtype=torch.float64) / rotary_dim
    angles = positions[:, None] * base**-exponents
    cos, sin = angles.cos().float(), angles.sin().float()
    head = x[..., :rotary_dim].float()
    u, v = (head[..., 0::2], head[..., 1::2]) if interleaved else head.chunk(2, -1)
    turned = [u * cos - v * sin, v * cos + u * sin]
    head = torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)
    return torch.cat([head.to(x.dtype), x[..., rotary_dim:]], -1)


def samples():
    return [
        (torch.randn(1, 2, 5, 8), 0, 10000.0, 8, False),
        (torch.randn(2, 3, 16), 4, 10000.0, 16, True),
    ]
