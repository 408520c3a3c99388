"""One prunable weight, and keeping its pruned edges at zero."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from sra_patch import sharding
from sra_patch.maths.magnitude import edge_magnitude, resized_mask, zero_where_pruned
from sra_patch.pruning.edge_mask import as_edge_mask, plain
from sra_patch.pruning.layers import GATES, is_graph_layer, mask_name
from sra_patch.torch_compat import (
    HAS_ACCUMULATED_GRADIENT_HOOK,
    get_buffers,
    get_non_persistent_buffer_names,
    get_parameters,
    get_version,
)
from sra_patch.training import Training

# The module attribute that holds its masks, by weight name.
STATE = "_sra_patch_pruning"
NOT_YET = -1


def masks_of(module: nn.Module) -> list["Mask"]:
    return [mask for mask in vars(module).get(STATE, {}).values() if isinstance(mask, Mask)]


class Mask:
    """The buffer that says which edges of a weight are alive. It is ours, or the host's own."""

    def __init__(self, training: Training, weight_name: str, copied: dict[str, Any] | None) -> None:
        self.training, self.weight_name, self.name = training, weight_name, mask_name(weight_name)
        module = training.module
        # Looked up several times in each step, for each layer.
        self._module = weakref.ref(module)
        self._parameters, self._buffers = get_parameters(module), get_buffers(module)
        has_mask = isinstance(getattr(module, self.name, None), Tensor)
        self.is_hosts = copied["mask_is_hosts"] if copied else has_mask
        # Until it has real memory, a mask may be filled with anything.
        self._was_meta = self.weight.is_meta
        if not self.is_hosts:
            # A pickle of format 1 holds it as a plain attribute.
            held = self._buffers.get(self.name, vars(module).pop(self.name, None))
            self._buffers[self.name] = as_edge_mask(self._all_alive() if held is None else held)
        # The last step of the schedule that it has had. None if it was pruned at no known step.
        self.last_pruning: int | None = NOT_YET
        if copied:
            in_format_1 = copied.get("last_pruning") or NOT_YET
            self.last_pruning = copied.get("scheduled", in_format_1)
        self.is_pruned = self.is_pruned_at_start = False
        # Goes up with each change of the mask.
        self.changes = 0
        self.keeps_dense_gradient = False
        self.dense_gradient: Tensor | None = None
        self._bytes: Tensor = torch.empty(0)
        self._is_open = False
        self._seen: tuple[Tensor, Tensor, int] | None = None
        self._weight_seen: object = None
        self._guard: tuple[weakref.ref[Tensor], Any] | None = None
        self._gradient_seen: weakref.ref[Tensor] | None = None
        if copied or has_mask:
            self.notice_change()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and deep copies hold plain data, from which a new Mask is made."""
        saved = {"scheduled": self.last_pruning, "mask_is_hosts": self.is_hosts}
        return dict, (self.training.summary() | saved,)

    @property
    def module(self) -> nn.Module:
        return self._module()  # type: ignore[return-value]

    @property
    def weight(self) -> Tensor:
        found = self._parameters.get(self.weight_name)
        return getattr(self.module, self.weight_name) if found is None else found

    @property
    def tensor(self) -> Tensor:
        found = self._buffers.get(self.name)
        return getattr(self.module, self.name) if found is None else found

    @property
    def alive(self) -> Tensor:
        return sharding.whole(plain(self.tensor)).detach().to(self.weight.device, torch.bool)

    def snapshot(self) -> Tensor:
        """For `set_alive`. Unlike `alive`, it stays in shards, so one rank alone may ask for it."""
        return plain(self.tensor).detach().to(torch.bool, copy=True)

    @property
    def is_saved_by_host(self) -> bool:
        is_kept = self.name in self._buffers.keys() - get_non_persistent_buffer_names(self.module)
        return bool(self.is_hosts) and (is_kept or self.name in self._parameters)

    def magnitude(self) -> Tensor:
        gates = [getattr(self.module, name) for name in GATES if is_graph_layer(self.module)]
        return edge_magnitude(*map(sharding.whole, (self.weight, *gates)))

    def _all_alive(self) -> Tensor:
        device = "cpu" if self.weight.is_meta else self.weight.device
        return torch.ones(self.weight.shape, dtype=torch.bool, device=device)

    def set_alive(self, alive: Tensor | None) -> None:
        """None makes every edge alive. A mask of ours takes `alive` itself, without a copy."""
        with torch.inference_mode(False):
            alive = self._all_alive() if alive is None else plain(alive)
            if self.is_hosts:
                self.tensor.data.copy_(sharding.shard_like(alive, self.tensor))
            else:
                device = "cpu" if self.weight.is_meta else self.weight.device
                alive = alive.to(device, torch.bool, copy=alive.is_inference())
                self._buffers[self.name] = as_edge_mask(sharding.shard_like(alive, self.weight))
        self._was_meta = self._is_open = False
        self.notice_change(by_value=True)

    def notice_change(self, by_value: bool = False) -> bool:
        """A loader or the host may have written to the mask, or replaced it or the weight."""
        tensor, weight, seen = self.tensor, self.weight, self._seen
        is_same = seen is not None and seen[0] is tensor and seen[2] == get_version(seen[1])
        if is_same and not by_value and self._weight_seen == (type(weight), weight.shape):
            return False
        if weight.is_meta or self._is_open:
            return False
        self._weight_seen = type(weight), weight.shape
        if not self.is_hosts and (mended := self._mended(plain(tensor), weight)) is not None:
            self.set_alive(mended)
        elif tensor.shape == weight.shape:
            self._seen = tensor, plain(tensor), get_version(plain(tensor))
            self.changes += 1
            self._bytes = _as_bytes(tensor, weight)
            self.is_pruned = not self._bytes.all()
            self.guard_gradient()
        return True

    def _mended(self, tensor: Tensor, weight: Tensor) -> Tensor | None:
        """What our buffer must become, if it no longer suits the weight."""
        if self._was_meta:
            if tensor.is_meta or sharding.is_sharded(weight):
                return self._all_alive() if tensor.is_meta else tensor
            alive = tensor.to(weight.device, torch.bool).view(torch.uint8) != 0
            was_loaded = weight.any() and not weight.detach()[~alive].any()
            return alive if was_loaded else self._all_alive()
        if tensor.shape != weight.shape:
            return resized_mask(self.alive, sharding.whole(weight).detach())
        needs_shards = sharding.is_sharded(weight) and not sharding.is_sharded(tensor)
        return tensor if needs_shards or type(self.tensor) is Tensor else None

    def zero_pruned(self) -> None:
        weight = self.weight
        if self._guard is None or self._guard[0]() is not weight:
            self.guard_gradient()
        if self.is_hosts and not self._is_open and self.tensor.shape == weight.shape:
            # Its own is read anew each time: a write through `.data` leaves no mark.
            self._bytes = _as_bytes(self.tensor, weight)
        self._zero(weight.data)

    def _zero(self, tensor: Tensor) -> None:
        tensor = tensor if type(tensor) is Tensor else sharding.local(tensor)
        if tensor.device != self._bytes.device:
            self._bytes = self._bytes.to(tensor.device)
        if tensor.shape == self._bytes.shape:  # or it is FSDP's gathered copy, or about to grow
            zero_where_pruned(tensor, self._bytes)

    def keep_dense_gradient(self) -> None:
        """Until `stop_keeping`. A host's own mask is opened meanwhile, which changes no output."""
        self.notice_change(by_value=True)
        self.keeps_dense_gradient = True
        self.guard_gradient()
        if self.is_hosts and not self._is_open:
            self._bytes, self._is_open = self._bytes.clone(), True
            self.tensor.data.fill_(1)

    def stop_keeping(self) -> None:
        if self._is_open:
            sharding.local(self.tensor).data.copy_(self._bytes)
        self.keeps_dense_gradient = self._is_open = False

    def guard_gradient(self) -> None:
        """Mask the gradient as it arrives, before any clipping or optimizer sees it."""
        weight = self.weight
        is_needed = self.is_pruned or self.keeps_dense_gradient
        is_guarded = self._guard is not None and self._guard[0]() is weight
        is_gathered = sharding.is_sharded(self.tensor) and not sharding.is_sharded(weight)
        if is_guarded or is_gathered or not (is_needed and weight.requires_grad and weight.is_leaf):
            return
        # The collector cannot see through a tensor's hooks, so a strong reference would leak.
        reference = weakref.ref(self)

        def mask_in_place(parameter: Tensor) -> None:
            if (gradient := parameter.grad) is not None and (mask := reference()):
                mask._on_gradient(gradient, None)

        def masked_copy(part: Tensor) -> Tensor:
            if mask := reference():
                mask._on_gradient(part := part.clone(), mask.weight.grad)
            return part

        if HAS_ACCUMULATED_GRADIENT_HOOK:
            handle = weight.register_post_accumulate_grad_hook(mask_in_place)
        else:  # torch 2.0 tells only of each part, before it is added
            handle = weight.register_hook(masked_copy)
        self._guard = weakref.ref(weight), handle

    def _on_gradient(self, gradient: Tensor, so_far: Tensor | None) -> None:
        if self.keeps_dense_gradient:
            earlier, seen = self.dense_gradient, self._gradient_seen
            self.dense_gradient = gradient.detach().clone()
            if earlier is not None and so_far is not None:
                self.dense_gradient += earlier
            elif earlier is not None and seen is not None and seen() is gradient:
                pruned = self._bytes == 0  # the live edges' parts have been summed already
                sharding.local(self.dense_gradient).add_(sharding.local(earlier) * pruned)
            self._gradient_seen = weakref.ref(gradient)
        self._zero(gradient)

    def release(self) -> None:
        self.stop_keeping()
        if self._guard is not None:
            self._guard[1].remove()
        if not self.is_hosts:
            self._buffers.pop(self.name, None)
        vars(self.module).pop(STATE, None)


def _as_bytes(mask: Tensor, weight: Tensor) -> Tensor:
    """This rank's part of a mask, as `zero_where_pruned` takes it."""
    alive = sharding.local(sharding.shard_like(plain(mask).detach(), weight))
    return alive.to(weight.device, torch.bool).view(torch.uint8)
