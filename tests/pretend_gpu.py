"""A pretend machine with two GPUs. The CPU computes, and each storage is tagged with its device.

It fails where a real GPU would: on operands from two devices, on reading a GPU's tensor as an array,
on a kernel that is handed host memory that is not pinned, and on a launch while another GPU is
current. Only the thread that entered it is watched. `pretend_streams` decides when its work is done.
"""

from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock, patch

import torch
import torch._dynamo  # it reads the classes that are replaced below as it is imported
from pretend_streams import DeviceFault, Event, Streams, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.interpreter import InterpretedFunction

from graphmill.runtime import devices, gpu

HOST, EITHER = torch.device("cpu"), "either"
"""torch's own backward formulas take their device from below the tags, so what they make fits either."""
aten = torch.ops.aten
_INDEXED_FROM_ANYWHERE = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm}


def tag_of(tensor):
    tensor = tensor if tensor.layout == torch.strided else tensor.values()
    return getattr(tensor.untyped_storage(), "pretended", HOST)


def device_of(tensor):
    return HOST if tag_of(tensor) is EITHER else tag_of(tensor)


def _as_tf32(tensor):
    if not torch.is_tensor(tensor) or tensor.dtype != torch.float32 or tensor.dim() < 2:
        return tensor
    return (tensor.contiguous().view(torch.int32) + 0x1000 & -0x2000).view(torch.float32)


class PretendGpus(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.current, self.pinned, self.launched, self.operations = 0, {}, set(), 0
        self._moving_to, self.streams = None, Streams()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, given = dict(kwargs or {}), tensors_in((args, kwargs))
        if operation.overloadpacket is aten.copy_:
            given = given[:1]
        elif operation.overloadpacket in _INDEXED_FROM_ANYWHERE:
            indices = {id(each) for each in tensors_in(args[1]) if tag_of(each) == HOST}
            given = [each for each in given if id(each) not in indices]
        tags = {tag_of(each) for each in given if each.dim() or tag_of(each) != HOST}
        if len(known := tags - {EITHER}) > 1:
            raise DeviceFault(f"{operation} has operands on {sorted(map(str, known))}.")
        tag = next(iter(known or tags), EITHER if torch._C._current_graph_task_id() >= 0 else HOST)
        if (named := kwargs.get("device")) and named.type == "cuda":
            tag, kwargs["device"] = self._numbered(named), HOST
        tag = self._moving_to or tag
        self.operations += tag not in (HOST, EITHER)
        result = self._run(operation, args, kwargs, tag)
        if not operation.is_view and not operation._schema.is_mutable:
            for each in tensors_in(result):
                if each.layout == torch.strided:
                    each.untyped_storage().pretended = tag
        return result

    def _run(self, operation, args, kwargs, tag):
        """Do an operation on its stream. A product's operands are rounded, as tensor cores round them."""
        tensors, packet = tensors_in((args, kwargs)), operation.overloadpacket
        on_host = [each for each in tensors if tag_of(each) == HOST and each.dim()]
        is_hosts = tag == HOST and all(tag_of(each) == HOST for each in tensors)
        if is_hosts or operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        rounds = packet in _PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32"

        def work():
            return operation(*(map(_as_tf32, args) if rounds else args), **kwargs)

        waits = tag == HOST or bool(on_host) or packet in (aten._local_scalar_dense, aten.nonzero)
        if packet is aten.copy_ and args[2:] == (True,) and all(map(self._is_pinned, on_host)):
            waits = False
        if waits or not operation._schema.is_mutable:
            return self.streams.making(work, waits)
        self.streams.in_place(work, tensors)
        return kwargs.get("out", args[0]) if operation._schema.returns else None

    def _numbered(self, device):
        if device.type != "cuda":
            return HOST
        return torch.device("cuda", self.current if device.index is None else device.index)

    def _to(self, original):
        def to(tensor, *args, copy=False, **kwargs):
            args = (args[0].device, args[0].dtype) if args and torch.is_tensor(args[0]) else args
            device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
            target = self._numbered(device) if device else device_of(tensor)
            self._moving_to, moves = target, target != device_of(tensor)
            try:
                return original(tensor, dtype or tensor.dtype, copy=copy or moves)
            finally:
                self._moving_to = None

        return to

    def _launch(self, original):
        def run(kernel, *args, **options):
            name = kernel.fn.__name__
            for each in tensors_in(args):
                if tag_of(each) == HOST and each.numel() and not self._is_pinned(each):
                    raise DeviceFault(f"{name} was given host memory that is not pinned.")
                if tag_of(each) not in (HOST, EITHER) and tag_of(each).index != self.current:
                    raise DeviceFault(f"{name} has {each.device}, but ran on GPU {self.current}.")
            self.launched.add(name)
            self.streams.in_place(partial(original, kernel, *args, **options), tensors_in(args))

        return run

    def _is_pinned(self, tensor):
        return any(0 <= tensor.data_ptr() - at < size for at, size in list(self.pinned.items()))

    @contextmanager
    def _as_current(self, number):
        before, self.current = self.current, self.current if number < 0 else number
        try:
            yield
        finally:
            self.current = before

    def _replacements(self):
        as_array, fork_rng, autocast = torch.Tensor.numpy, torch.random.fork_rng, torch.autocast

        def numpy(tensor, force=False):
            if device_of(tensor) != HOST and not force:
                raise DeviceFault(f"A tensor on {tensor.device} was read as an array.")
            return as_array(tensor, force=force)

        def deep_copy(tensor, memo, original=torch.Tensor.__deepcopy__):
            (copy := original(tensor, memo)).untyped_storage().pretended = tag_of(tensor)
            return copy

        driver = SimpleNamespace(
            cudaHostRegister=lambda at, size, _: self.pinned.update({at: size}) or 0
        )
        return {
            torch.Tensor: {
                "device": property(device_of),
                "is_cpu": property(lambda tensor: device_of(tensor) == HOST),
                "to": self._to(torch.Tensor.to),
                "cpu": lambda tensor: tensor.to(HOST),
                "numpy": numpy,
                "__deepcopy__": deep_copy,
                "is_pinned": lambda tensor: self._is_pinned(tensor),
            },
            torch.cuda: {
                "_lazy_init": Mock(),
                "device": self._as_current,
                "current_device": lambda: self.current,
                "cudart": lambda: driver,
                **self.streams.replacements(),
            },
            torch: {
                "Event": lambda _: Event(self.streams),
                "autocast": lambda _, *args: autocast("cpu", *args),
            },
            torch.random: {"fork_rng": lambda _: fork_rng([])},
            InterpretedFunction: {"run": self._launch(InterpretedFunction.run)},
            gpu: {"interpreted": bool, "_unpin": lambda _, at: self.pinned.pop(at, None)},
            devices: {
                "interpreted": bool,
                "total_memory": lambda: [1 << 30] * 2,
                "free_memory": lambda: [0, 1 << 30],
            },
        }


@contextmanager
def pretend_gpus():
    """GPU 0 is current, and GPU 1 is the freer one."""
    mode = PretendGpus()
    with ExitStack() as stack:
        for owner, attributes in mode._replacements().items():
            for name, value in attributes.items():
                stack.enter_context(patch.object(owner, name, value))
        torch._C._set_only_lift_cpu_tensors(True)
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        yield stack.enter_context(mode)
