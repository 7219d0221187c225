import torch


def corners(boxes, centered):
    p, q, r, s = boxes.unbind(1)
    if centered:
        return p - r / 2, q - s / 2, p + r / 2, q + s / 2
    return p, q, r, s


def reference(a, b, centered, offset):
    def area(left, top, right, bottom):
        return (right - left + offset).clamp(min=0) * (bottom - top + offset).clamp(
            min=0
        )

    p = [side[:, None] for side in corners(a, centered)]
    q = corners(b, centered)
    shared = area(
        torch.maximum(p[0], q[0]),
        torch.maximum(p[1], q[1]),
        torch.minimum(p[2], q[2]),
        torch.minimum(p[3], q[3]),
    )
    united = area(*p) + area(*q) - shared
    return torch.where(united == 0, 0.0, shared / united)


def samples():
    def boxes(count):
        low = torch.rand(count, 2)
        return torch.cat([low, low + 0.5 + torch.rand(count, 2)], 1)

    return [(boxes(3), boxes(5), False, 0.0), (boxes(6), boxes(2), False, 1.0)]
