"""One record of a launch, validated once, for the GPU and the simulator alike."""

from nvsync.launches.arguments import Argument, checked_arguments, scalar_bytes
from nvsync.launches.host_memory import host_spans, write_back
from nvsync.launches.record import Launch, choose_kernel, describe_launch
from nvsync.launches.shape import Dim3, LaunchShape, Sizes, launch_shape
from nvsync.launches.shared_memory import checked_shared
from nvsync.launches.tensor_map import TensorMap

__all__ = [
    "Argument",
    "Dim3",
    "Launch",
    "LaunchShape",
    "Sizes",
    "TensorMap",
    "checked_arguments",
    "checked_shared",
    "choose_kernel",
    "describe_launch",
    "host_spans",
    "launch_shape",
    "scalar_bytes",
    "write_back",
]
