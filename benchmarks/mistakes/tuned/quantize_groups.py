import torch


def reference(x, group_size):
    groups = x.unflatten(-1, (x.shape[-1] // group_size, group_size))
    scales = groups.abs().amax(-1) / 127
    scales = torch.where(scales == 0, 1.0, scales)
    codes = (groups / scales[..., None]).nan_to_num(0.0).round().clamp(-127, 127)
    return codes.to(torch.int8).flatten(-2), scales


def samples():
    return [(torch.randn(4, 32), 8), (torch.randn(2, 3, 32), 16)]
