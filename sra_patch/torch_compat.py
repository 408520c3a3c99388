"""Every private torch name that the package uses, and every difference between torch versions.

Names that torch always loads are resolved when this module is imported. Those of the compiler, the
process groups and FSDP are resolved on first use. A missing name stops the run either way.
"""

import contextlib
import functools
import importlib
import inspect
import operator
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sra_patch.errors import UsageError


def stop_run(message: str) -> NoReturn:
    """Raise UsageError. An active runtime replaces this function, so that its stop saves work."""
    raise UsageError(message)


def require_attribute(owner: Any, name: str, owner_name: str | None = None) -> Any:
    """Return `owner.name`, or stop the run. `owner_name` defaults to the name of its type."""
    try:
        return getattr(owner, name)
    except AttributeError:
        _stop_for_missing_name(f"{owner_name or type(owner).__name__}.{name}")


def require_name(full_name: str) -> Any:
    """Return the object at a dotted `full_name` that starts with `torch`, or stop the run."""
    value, (path, *names) = torch, full_name.split(".")
    try:
        for name in names:
            path += f".{name}"
            is_submodule = isinstance(value, types.ModuleType) and not hasattr(value, name)
            value = importlib.import_module(path) if is_submodule else getattr(value, name)
    except (AttributeError, ImportError):
        _stop_for_missing_name(full_name)
    return value


def _stop_for_missing_name(full_name: str) -> NoReturn:
    stop_run(
        f"torch {torch.__version__} has no {full_name}, which this version of sra_patch needs.\n"
        "Upgrade sra_patch, install a torch that docs/hosts.md lists, or set SRA_DISABLE=1 to run "
        "unpatched."
    )


def _make_getter(example: Any, name: str) -> Callable[[Any], Any]:
    """Return a getter for the attribute `name`, after checking that `example` has it."""
    require_attribute(example, name)
    return operator.attrgetter(name)


def _require_method(owner_name: str, name: str) -> str:
    """Return `name` for `Runtime.wrap`, after checking that `owner_name` has that method."""
    require_name(f"{owner_name}.{name}")
    return name


# Differences between versions

# Older compilers cannot follow a torch function mode, so there the graph runs eagerly.
TRACES_MODES = torch.__version__ >= "2.6"
MEMORY_MAP_OPTIONS = {"mmap": True} if torch.__version__ >= "2.1" else {}
HAS_ACCUMULATED_GRADIENT_HOOK = hasattr(Tensor, "register_post_accumulate_grad_hook")
FOREACH_COPY = "_foreach_copy_" if hasattr(torch, "_foreach_copy_") else None
FOREACH_PREFIX = "_foreach_"
GradScaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler

if hasattr(getattr(torch, "compiler", None), "is_dynamo_compiling"):
    is_compiling = torch.compiler.is_dynamo_compiling
else:
    is_compiling = require_name("torch._utils.is_compiling")

# Modules

_MODULE = nn.Module()
get_submodules = _make_getter(_MODULE, "_modules")
get_parameters = _make_getter(_MODULE, "_parameters")
get_buffers = _make_getter(_MODULE, "_buffers")
get_non_persistent_buffer_names = _make_getter(_MODULE, "_non_persistent_buffers_set")
get_forward_pre_hooks = _make_getter(_MODULE, "_forward_pre_hooks")
get_forward_hooks = _make_getter(_MODULE, "_forward_hooks")
# The keys of the same attributes in a module's `__dict__` or pickled state.
SUBMODULES_KEY, PARAMETERS_KEY, BUFFERS_KEY = "_modules", "_parameters", "_buffers"
FORWARD_HOOKS_KEY = "_forward_hooks"
# Keys that only DataParallel's replicas have.
IS_REPLICA_KEY, REPLICA_PARAMETERS_KEY = "_is_replica", "_former_parameters"
# The name under which the result of torch.compile holds the module that it was given.
COMPILED_CHILD_NAME = "_orig_mod"
SAVE_METHOD = _require_method("torch.nn.Module", "_save_to_state_dict")
LOAD_METHOD = _require_method("torch.nn.Module", "_load_from_state_dict")
DDP_BUFFERS_METHOD = _require_method(
    "torch.nn.parallel.DistributedDataParallel", "_assign_modules_buffers"
)

BatchNorm = require_name("torch.nn.modules.batchnorm._BatchNorm")
Convolution = require_name("torch.nn.modules.conv._ConvNd")

# Tensors and autograd

_TENSOR = torch.empty(0, device="cpu")
_get_storage_id = _make_getter(_TENSOR.untyped_storage(), "_cdata")
require_name("torch.Tensor._version")
get_sparse_indices = require_name("torch.Tensor._indices")
disable_subclass_functions = require_name("torch._C.DisableTorchFunctionSubclass")
is_forward_gradient_enabled = require_name("torch._C._is_fwd_grad_enabled")
is_any_autocast_enabled = require_name("torch._C._is_any_autocast_enabled")
get_jit_tracing_state = require_name("torch._C._get_tracing_state")
_get_graph_task_id = require_name("torch._C._current_graph_task_id")
# Optional: without it, the cap computes the same gradient from public operations.
WEIGHT_NORM_BACKWARD: Any = getattr(torch.ops.aten, "_weight_norm_interface_backward", None)
INDEX_PUT_IMPLEMENTATION = "_index_put_impl"


def get_version(tensor: Tensor) -> int:
    """Return the number of in-place writes to `tensor`. An inference tensor counts none."""
    return 0 if Tensor.is_inference(tensor) else tensor._version


def get_storage_id(tensor: Tensor) -> int:
    """Return a number that all views of the storage of `tensor` share."""
    return _get_storage_id(tensor.untyped_storage())


def may_be_written_externally(storage: torch.UntypedStorage) -> bool:
    """Whether numpy, a file or another process shares `storage`. Older torch cannot tell."""
    return not hasattr(storage, "resizable") or not storage.resizable()


def is_in_backward() -> bool:
    return _get_graph_task_id() != -1


def get_unpickling_functions() -> dict[str, Any]:
    """Return the functions that rebuild tensors, by the name that a pickle gives each."""
    names = ["tensor", "tensor_v2", "parameter", "parameter_with_state", "sparse_tensor"]
    names += ["tensor_v3"] if torch.__version__ >= "2.2" else []
    full_names = [f"torch._utils._rebuild_{name}" for name in names]
    return {name: require_name(name) for name in [*full_names, "torch.serialization._get_layout"]}


# torch.func

are_transforms_active = require_name("torch._C._are_functorch_transforms_active")
is_batched_tensor = require_name("torch._C._functorch.is_batchedtensor")
is_transform_wrapper = require_name("torch._C._functorch.is_functorch_wrapped_tensor")
enter_vmap_level = require_name("torch._C._functorch._vmap_increment_nesting")
exit_vmap_level = require_name("torch._C._functorch._vmap_decrement_nesting")
add_batch_dimension = require_name("torch._C._functorch._add_batch_dim")
remove_batch_dimension = require_name("torch._C._functorch._remove_batch_dim")

# The dispatcher

if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    TorchDispatchMode = require_name("torch.utils._python_dispatch.TorchDispatchMode")
get_schema = _make_getter(torch.ops.aten.add.Tensor, "_schema")
get_current_dispatch_mode = require_name("torch.utils._python_dispatch._get_current_dispatch_mode")
disable_dispatch_modes = require_name("torch.utils._python_dispatch._disable_current_modes")
parse_dispatch_key = require_name("torch._C._dispatch_key_parse")
has_kernel = require_name("torch._C._dispatch_has_kernel_for_dispatch_key")
is_dispatch_key_excluded = require_name("torch._C._dispatch_tls_is_dispatch_key_excluded")
set_dispatch_key_excluded = require_name("torch._C._dispatch_tls_set_dispatch_key_excluded")


class DispatchMode(TorchDispatchMode):
    """The base class of our dispatch modes."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import the compiler, which takes seconds


class _PassThroughMode(DispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


def synchronize_dispatch_keys() -> None:
    """Make this thread's dispatch keys agree with its stack of modes.

    Leaving `inference_mode` restores the keys from before it, so a mode that was entered inside
    stays on the stack but receives no operations. Pushing and popping sets the keys again.
    """
    with disable_dispatch_modes(), _PassThroughMode():
        pass


def run_with_mode(
    mode: DispatchMode, func: Any, args: Any, kwargs: Any, tensors: list[Tensor]
) -> Any:
    """Run the kernel of `func` for its operands `tensors`, with `mode` on inside the kernel.

    Torch before 2.3 cannot redispatch, and runs the kernel without `mode`.
    """
    if torch.__version__ < "2.3":
        return func(*args, **kwargs)
    keys = functools.reduce(operator.or_, map(require_name("torch._C._dispatch_keys"), tensors))
    get_keys_after = require_name("torch._C._dispatch_keyset_full_after")
    with mode:
        return func.redispatch(keys & get_keys_after(parse_dispatch_key("Python")), *args, **kwargs)


# The compiler

# The code through which torch runs every step, and its hooks.
HOOKED_STEP = Optimizer.profile_hook_step(lambda: None).__code__


def disable_compilation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a wrapper of `function` that the compiler does not trace."""
    return torch._dynamo.disable(function)


def check_compiler_names(compiled: Any) -> None:
    """Check the names that compiled code uses. `compiled` is a result of torch.compile."""
    require_name("torch._dynamo.disable")
    if type(compiled).__name__ == "OptimizedModule":
        require_attribute(compiled, COMPILED_CHILD_NAME)


def is_compiler_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def reset_compiled_code() -> None:
    """Discard the compiled frames, so that the compiler traces them again."""
    require_name("torch._dynamo.reset_code_caches")()


def restore_step_hooks() -> None:
    """Torch 2.0's compiler strips the step hooks from every optimizer, compiled or not."""
    for optimizer in vars(torch.optim).values():
        step: Any = getattr(optimizer, "step", None) if isinstance(optimizer, type) else None
        if getattr(step, "hooked", False) and not _is_hooked(inspect.unwrap(step, stop=_is_hooked)):
            optimizer.step = Optimizer.profile_hook_step(step)


def _is_hooked(step: Any) -> bool:
    return getattr(step, "__code__", None) is HOOKED_STEP


# Process groups and FSDP


def get_default_store() -> Any:
    """Return the key-value store of the default process group."""
    return require_name("torch.distributed.distributed_c10d._get_default_store")()


def create_completed_work() -> Any:
    """Return the handle of a finished collective. Use it inside `allow_completed_work`."""
    if not hasattr(require_name("torch._C._distributed_c10d.Work"), "boxed"):
        return torch.classes.c10d.Work()
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result([])
    return require_name("torch._C._distributed_c10d._create_work_from_future")(future).boxed()


@contextlib.contextmanager
def allow_completed_work() -> Iterator[None]:
    """Older torch can only create an unfinished handle, so there this thread waits for none."""
    work_class = require_name("torch._C._distributed_c10d.Work")
    names = () if hasattr(work_class, "boxed") else ("wait", "is_completed")
    thread = threading.get_ident()

    def skip_in_this_thread(original: Callable[..., bool]) -> Callable[..., bool]:
        return lambda *args, **kwargs: threading.get_ident() == thread or original(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        for name in names:
            stack.callback(setattr, work_class, name, vars(work_class)[name])
            setattr(work_class, name, skip_in_this_thread(getattr(work_class, name)))
        yield


def get_local_shard(tensor: Tensor) -> Tensor:
    """Return this rank's part of the DTensor `tensor`, without an autograd node."""
    return require_attribute(tensor, "_local_tensor")


def iterate_fsdp_parameters(unit: Any) -> Iterator[tuple[Tensor | None, Tensor]]:
    """Yield each parameter of the FSDP2 `unit`: its gathered copy, if any, and its shard."""
    state = require_attribute(unit, "_get_fsdp_state")()
    groups = getattr(state, "_fsdp_param_groups", None)
    for group in groups or [require_attribute(state, "_fsdp_param_group")]:
        for parameter in group.fsdp_params if group else ():
            yield getattr(parameter, "_unsharded_param", None), parameter.sharded_param


# Workarounds for older versions


def find_workarounds() -> Iterator[tuple[Any, str, Any]]:
    """Yield the (owner, attribute name, replacement) that this torch needs for masks and modes."""
    if "__getstate__" not in vars(nn.Module):
        yield nn.Module, "__getstate__", lambda module: vars(module).copy()
    if torch.__version__ < "2.1":
        broadcast = require_name("torch.distributed.utils._sync_params_and_buffers")
        replacement = functools.partial(_broadcast_bools_as_bytes, broadcast)
        yield torch.distributed.utils, broadcast.__name__, replacement
    if _fails_in_dispatch_mode(lambda tensor: tensor.as_subclass(nn.Parameter)):
        yield Tensor, "as_subclass", _bypass_dispatch_modes(Tensor.as_subclass)
    if _fails_in_dispatch_mode(lambda tensor: tensor.data):
        data: Any = Tensor.data
        yield Tensor, "data", property(_bypass_dispatch_modes(data.__get__), data.__set__)


def _broadcast_bools_as_bytes(original: Any, group: Any, tensors: Any, *args: Any) -> None:
    """Gloo cannot send a mask."""
    original(group, [x.view(torch.uint8) if x.dtype == torch.bool else x for x in tensors], *args)


def _fails_in_dispatch_mode(function: Callable[[Tensor], object]) -> bool:
    with torch.inference_mode():
        tensor = torch.empty(0, device="cpu")
        try:
            with _PassThroughMode():
                function(tensor)
        except RuntimeError:
            return True
    return False


def _bypass_dispatch_modes(original: Callable[..., Any]) -> Callable[..., Any]:
    no_dispatch = require_name("torch.utils._mode_utils.no_dispatch")

    @functools.wraps(original)
    def call_without_modes(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:  # such as a DTensor
            return original(tensor, *args, **kwargs)
        with no_dispatch():
            return original(tensor, *args, **kwargs)

    return call_without_modes
