"""A second device that is as strict as CUDA, on torch's PrivateUse1 back end.

Its tensors are plain tensors whose memory the CPU can read, so operations run the CPU's kernels.
"""

import functools
import operator
import types

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "strict"
# Called whenever a GPU would make the CPU wait.
WAIT_LISTENERS = []
_generator, _disorder = torch.Generator(), torch.Generator()
_CPU_KERNEL = DispatchKeySet(DispatchKey.CPU)
_VIEWS = "as_strided view _reshape_alias unfold set_.source_Storage_storage_offset"
_WAITING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_UNORDERED = {"index_add", "index_add_", "scatter_add", "scatter_add_"}


def _bare(function):
    """No mode may see the steps of a kernel."""

    @functools.wraps(function)
    def kernel(*args, **kwargs):
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return function(*args, **kwargs)

    return kernel


def _on_cpu_kernel(op, *args, **kwargs):
    return op._handle.redispatch_boxed(_CPU_KERNEL, *args, **kwargs)


def _storage_over(memory):
    make = torch._C._construct_storage_from_data_pointer
    storage = make(memory.data_ptr(), DEVICE, memory.nbytes())
    storage.memory = memory
    return storage


def _point_at(ours, tensor):
    storage = _storage_over(tensor.untyped_storage())
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return _on_cpu_kernel(aten.set_.source_Storage_storage_offset, ours, storage, *layout)


def _from_cpu(tensor):
    return _point_at(torch._C._acc.create_empty_tensor((0,), tensor.dtype), tensor)


def _to_cpu(tensor):
    if tensor.is_cpu:
        return tensor
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    alias = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return alias.set_(tensor.untyped_storage().memory, *layout)


def _wait():
    for listener in WAIT_LISTENERS:
        listener()


def _map(function, value):
    if isinstance(value, (list, tuple)):
        return type(value)([_map(function, each) for each in value])
    return function(value) if isinstance(value, torch.Tensor) else value


@functools.cache
def _traits(op):
    """Its name, its arguments that take tensors, whether it draws, and whether a GPU would wait."""
    name = op._schema.name.partition("::")[2]
    arguments = [
        (place, each.name, str(each.type) == "Tensor", bool(each.alias_info) or name == "equal")
        for place, each in enumerate(op._schema.arguments)
        if "Tensor" in str(each.type)
    ]
    draws = torch.Tag.nondeterministic_seeded in op.tags
    return name, arguments, draws, not _WAITING_TAGS.isdisjoint(op.tags)


@_bare
def _run(op, *args, **kwargs):
    name, arguments, draws, waits = _traits(op)
    kernel = op
    for place, keyword, is_one_tensor, must_be_ours in arguments:
        value = args[place] if place < len(args) else kwargs.get(keyword)
        tensors = [*filter(torch.is_tensor, value if isinstance(value, list) else [value])]
        if is_one_tensor and isinstance(value, (int, float)):  # unwrapped on its way here
            kernel = op.overloadpacket
        # Indices, and scalars that are only read, may stay on the CPU.
        if name in _INDEXING and place == 1:
            waits = any(x.dtype == torch.bool or x.is_cpu for x in tensors)
        elif any(x.is_cpu and (x.ndim or must_be_ours) for x in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if waits and kwargs.get("output_size") is None:
        _wait()
    given = {}

    def alias_of(ours):
        alias = _to_cpu(ours)
        given[id(alias)] = ours, alias
        return alias

    args = _map(alias_of, args)
    kwargs = {k: "cpu" if k == "device" else _map(alias_of, v) for k, v in kwargs.items()}
    args = _shuffled(*args) if name in _UNORDERED else args
    result = _draw(kernel, args, kwargs) if draws else kernel(*args, **kwargs)
    if name == "_cdist_forward" and result.ndim > 2 and len(result) > 1:
        result = torch.where(_coins(result) & (result > 0), result.nextafter(2 * result), result)
    for ours, alias in given.values() if op._schema.is_mutable else ():
        if (ours.shape, ours.stride()) != (alias.shape, alias.stride()):  # it was resized
            _point_at(ours, alias)
    return _map(lambda x: given[id(x)][0] if id(x) in given else _from_cpu(x), result)


def _coins(like):
    return torch.rand(like.shape, generator=_disorder, device="cpu") < 0.5


def _shuffled(target, axis, index, source, *rest):
    """As atomic additions do, these come in no fixed order."""
    if not index.ndim or not source.ndim:
        return target, axis, index, source, *rest
    along = axis if index.ndim > 1 else 0
    order = torch.randperm(index.shape[along], generator=_disorder, device="cpu")
    return target, axis, index.index_select(along, order), source.index_select(axis, order), *rest


def _draw(op, args, kwargs):
    """From the device's own random stream."""
    theirs = torch.get_rng_state()
    torch.set_rng_state(_generator.get_state())
    try:
        return op(*args, **kwargs)
    finally:
        _generator.set_state(torch.get_rng_state())
        torch.set_rng_state(theirs)


@_bare
def _copy(source, target, non_blocking=False):
    if source.is_cpu != target.is_cpu and not non_blocking:
        _wait()
    _to_cpu(target).copy_(_to_cpu(source))
    return target


def _gru_cell(inputs, hiddens, state, input_bias=None, hidden_bias=None):
    """The CPU has no such kernel."""
    (a, b, c), (d, e, f) = (inputs + input_bias).chunk(3, 1), (hiddens + hidden_bias).chunk(3, 1)
    new = (c + (a + d).sigmoid() * f).tanh()
    return new + (b + e).sigmoid() * (state - new), state


_setup_privateuseone_for_python_backend(
    NAME,
    types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=_generator.manual_seed,
        get_rng_state=lambda device: _generator.get_state(),
        set_rng_state=lambda state, device: _generator.set_state(state),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    ),
)
DEVICE = torch.device(NAME, 0)
_disorder.seed()
_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_copy_from", _copy, "PrivateUse1")
for _key in ("PrivateUse1", "AutogradPrivateUse1"):
    _aten.impl("_thnn_fused_gru_cell", _gru_cell, _key)
for _name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
    _namespace, _, _name = _name.partition("::")
    if _namespace == "aten":
        _op = operator.attrgetter(_name if "." in _name else _name + ".default")(aten)
        _is_view = _name in _VIEWS.split()
        _kernel = _bare(_on_cpu_kernel) if _is_view else _run
        _aten.impl(_name, functools.partial(_kernel, _op), "PrivateUse1")

# The back end has no allocator, so storages are copied, saved and loaded through the CPU's.
_clone, _cpu = torch.UntypedStorage.clone, torch.UntypedStorage.cpu
torch.UntypedStorage.cpu = lambda storage: getattr(storage, "memory", None) or _cpu(storage)
torch.UntypedStorage.clone = lambda storage: (
    _storage_over(_clone(storage.memory)) if hasattr(storage, "memory") else _clone(storage)
)
torch.serialization.register_package(
    0, lambda storage: None, lambda storage, at: _storage_over(storage) if NAME in at else None
)
