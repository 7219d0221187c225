"""Small models from a function, saved as a user would bring them."""

import torch


class Function(torch.nn.Module):
    """`function` gets the module first, and each keyword becomes a buffer or a layer."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            register = (
                self.register_buffer if torch.is_tensor(part) else self.add_module
            )
            register(name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def exported(model, *inputs, shapes=None):
    shapes = (shapes,) if shapes and isinstance(model, Function) else shapes
    return torch.export.export(model, inputs, dynamic_shapes=shapes)


def saved(folder, model, *inputs, shapes=None):
    torch.export.save(exported(model, *inputs, shapes=shapes), folder / "model.pt2")
    return folder / "model.pt2"


def in_int8(model, x, shapes=None, **options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, **options)
    quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    observed = prepare_pt2e(exported(model, x, shapes=shapes).module(), quantizer)
    observed(x)
    return convert_pt2e(observed)
