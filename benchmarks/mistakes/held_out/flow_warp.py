import torch


def reference(image, flow, border, fill):
    batch, channels, height, width = image.shape
    dx, dy = flow.round().unbind(1)
    x = torch.arange(width, device=flow.device) + dx
    y = torch.arange(height, device=flow.device)[:, None] + dy
    if border:
        x, y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    places = torch.where(inside, y.long() * width + x.long(), 0)
    places = places.flatten(1)[:, None].expand(batch, channels, height * width)
    moved = image.flatten(2).gather(2, places).reshape(image.shape)
    return torch.where(inside[:, None], moved, fill)


def samples():
    return [
        (torch.randn(1, 3, 8, 10), torch.randn(1, 2, 8, 10), False, 0.0),
        (torch.randn(2, 2, 6, 6), torch.randn(2, 2, 6, 6), True, 0.0),
    ]
