import torch


def reference(x, weight, bias, dilation):
    channels, taps = weight.shape
    padded = torch.nn.functional.pad(x.float(), ((taps - 1) * dilation, 0))
    out = torch.nn.functional.conv1d(
        padded,
        weight.float()[:, None],
        None if bias is None else bias.float(),
        dilation=dilation,
        groups=channels,
    )
    return out.to(x.dtype)


def samples():
    return [
        (torch.randn(2, 4, 10), torch.randn(4, 3), torch.randn(4), 1),
        (torch.randn(1, 6, 16), torch.randn(6, 4), None, 2),
    ]
