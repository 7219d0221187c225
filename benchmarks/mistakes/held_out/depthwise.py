import torch


def reference(x, weight, bias, stride, padding, relu6):
    padded = torch.nn.functional.pad(x.float(), [padding] * 4)
    y = torch.nn.functional.conv2d(
        padded, weight.float()[:, None], bias.float(), stride, groups=x.shape[1]
    )
    return (y.clamp(0, 6) if relu6 else y).to(x.dtype)


def samples():
    return [
        (torch.randn(1, 4, 8, 8), torch.randn(4, 3, 3), torch.randn(4), 1, 1, True),
        (torch.randn(2, 3, 9, 11), torch.randn(3, 3, 3), torch.randn(3), 2, 1, False),
    ]
