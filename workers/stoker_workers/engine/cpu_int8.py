"""Linear layers in int8 on an x86 CPU, made from float weights as they load. FBGEMM does the products."""

import warnings
from typing import Any

import torch

# Without VNNI, two products are added in 16 bits. So the weights get 7, and the activations, which have outliers, 8.
_WEIGHT_LEVELS, _INPUT_LEVELS = 63, 127
_TINY = 1e-12


class Int8Linear:
    def __init__(self, weight: torch.Tensor) -> None:
        weight = weight.detach().float()
        scales = weight.abs().amax(dim=1).clamp(min=_TINY).double() / _WEIGHT_LEVELS
        # PyTorch means to move these functions to another package.
        with warnings.catch_warnings(action="ignore"):
            quantized = torch.quantize_per_channel(
                weight, scales, torch.zeros(len(scales), dtype=torch.long), 0, torch.qint8
            )
        torch.backends.quantized.engine = "fbgemm"
        self._packed = torch.ops.quantized.linear_prepack(quantized, None)

    def __call__(self, inputs: torch.Tensor, _weight: Any, bias: torch.Tensor | None) -> torch.Tensor:
        # Each row has a scale of its own, so no job's numbers depend on the others in its batch.
        largest = torch.maximum(inputs.amax(-1, keepdim=True), -inputs.amin(-1, keepdim=True)).float().clamp_(min=_TINY)
        outputs: torch.Tensor = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
            inputs / largest, 1 / _INPUT_LEVELS, _INPUT_LEVELS + 1, self._packed
        )
        outputs = outputs.mul_(largest) if bias is None else torch.addcmul(bias, outputs, largest, out=outputs)
        return outputs.to(inputs.dtype)


def install() -> None:
    """The layers that vLLM prepares from now on get int8."""
    from vllm.model_executor.layers import utils

    in_floats = utils.dispatch_cpu_unquantized_gemm

    def prepare(layer: Any, remove_weight: bool) -> None:
        if layer.weight.is_meta or layer.weight.ndim != 2:
            in_floats(layer, remove_weight)
            return
        layer.cpu_linear = Int8Linear(layer.weight)
        if remove_weight:
            layer.weight = torch.nn.Parameter(layer.weight.new_empty(0), requires_grad=False)

    utils.dispatch_cpu_unquantized_gemm = prepare
