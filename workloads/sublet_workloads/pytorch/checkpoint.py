"""Save and load a PyTorch model and its optimiser."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class TorchState:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    checkpoint_name: str = "checkpoint.pt"

    def dump(self, header: Mapping[str, Any]) -> bytes:
        return _serialise({"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), **header})

    def load(self, content: bytes) -> Mapping[str, Any]:
        state: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        self.model.load_state_dict(state.pop("model"))
        self.optimizer.load_state_dict(state.pop("optimizer"))
        return state

    def weights(self) -> bytes:
        """Return only the weights, in a form that loads on a machine with no GPU."""
        return _serialise({name: tensor.cpu() for name, tensor in self.model.state_dict().items()})


def _serialise(state: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()
