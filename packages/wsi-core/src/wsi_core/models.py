"""Device, precision and the model folder, for the packages that use torch."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from safetensors import SafetensorError

from wsi_core.atomic import atomic_write
from wsi_core.errors import InputError, check_limit, describe_invalid, refusing

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "weights.safetensors"
MAX_CONFIG_MB = 64
Value = TypeVar("Value")
_GENERATOR = threading.RLock()


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Turn `auto`, `cpu` or `cuda[:n]` into a device that exists."""
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"--device {name}", "no such device", "Use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        cause = f"torch sees {torch.cuda.device_count()} CUDA devices"
        raise InputError(f"--device {name}", cause, "Use --device cpu, or check the driver.")
    return device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on GPUs that have it, which needs no loss scaling; float32 elsewhere."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def cpu_has_bfloat16() -> bool:
    """In its instructions: emulated, it is slower than float32. Older torch cannot tell."""
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(capabilities.get("avx512_bf16"))


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """TensorFloat-32 products on a GPU: several times faster, with the range of float32."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if device.type == "cuda" else before)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class _ConvolvedLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_cpu or input.dtype != torch.float32 or input.shape[:-1].numel() < 128:
            return super().forward(input)
        column = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        products = torch.conv2d(column, self.weight[..., None, None], self.bias)
        return products.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)


def quicken_linear_layers(network: torch.nn.Module) -> None:
    """Run them as 1 × 1 convolutions on a CPU with AVX-512. Results change only by rounding.

    Torch leaves products to MKL, which is half as fast on AMD's as oneDNN's convolutions.
    """
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        for layer in network.modules():
            if type(layer) is torch.nn.Linear and min(layer.weight.shape) >= 128:
                layer.__class__ = _ConvolvedLinear


@contextmanager
def needing_memory(settings: str) -> Iterator[None]:
    """For work in which a smaller batch would change the result: say what to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        remedy = f"Lower {settings} in the --config file, or use a larger GPU."
        raise InputError("training", "the GPU ran out of memory", remedy) from error


class ShrinkingBatches:
    """Runs a function over rows, and halves its batches for good when a GPU runs out of memory."""

    def __init__(self) -> None:
        self.limit: int | None = None

    def __call__(self, function: Callable[[slice], Value], rows: int) -> list[Value]:
        """The function's values on consecutive slices of the rows."""
        values, start = [], 0
        while start < rows:
            size = min(rows - start, self.limit or rows)
            try:
                values.append(function(slice(start, start + size)))
                start += size
            except torch.OutOfMemoryError as error:
                if size == 1:
                    remedy = "Free it of other jobs, or use --device cpu."
                    raise InputError(
                        "the GPU", "it has no memory for a batch of one", remedy
                    ) from error
                self.limit = size // 2
        return values


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's CPU generator as it was.

    The generator is the whole process's, so threads take turns.
    """
    with _GENERATOR, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def hash_weights(weights: Mapping[str, torch.Tensor]) -> str:
    """SHA-256 of the values alone, so that a library that renames its layers changes nothing."""
    digests = (
        hashlib.sha256(tensor.detach().cpu().float().contiguous().numpy().data).digest()
        for tensor in weights.values()
        if tensor.is_floating_point()
    )
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("wsi-core", "torch", "numpy")}


class ModelConfig(BaseModel):
    """What `config.json` holds for every kind of model. Subclasses add their settings."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    made_by: ClassVar[str]
    """The command that trains this kind of model."""

    kind: str
    format_version: int = FORMAT_VERSION
    versions: dict[str, str] = Field(default_factory=_library_versions)

    def save(self, folder: str | Path, network: torch.nn.Module) -> None:
        save_weights(folder, network)
        atomic_write(Path(folder, CONFIG_FILE), self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        path = Path(folder, CONFIG_FILE)
        remedy = f"Give the output folder of `wsi-cli {cls.made_by}`."
        with refusing(folder, f"it has no readable {CONFIG_FILE}", remedy):
            check_limit(path, path.stat().st_size / 2**20, MAX_CONFIG_MB, "MB", remedy)
            stated = dict(from_json(path.read_text("utf-8-sig"), allow_inf_nan=False))
        if stated.get("kind") != cls.model_fields["kind"].default:
            raise InputError(folder, f"this model's kind is {stated.get('kind')}", remedy)
        if not isinstance(stated.get("format_version"), int):
            raise InputError(path, "it states no format_version", remedy)
        if stated["format_version"] != FORMAT_VERSION:
            raise InputError(folder, "a newer release wrote this model", "Upgrade the toolkit.")
        try:
            return cls.model_validate(stated)
        except ValidationError as error:
            raise InputError(path, describe_invalid(error), remedy) from error


def model_files(folder: str | Path) -> tuple[Path, Path]:
    return Path(folder, CONFIG_FILE), Path(folder, WEIGHTS_FILE)


def save_weights(folder: str | Path, network: torch.nn.Module, name: str = WEIGHTS_FILE) -> None:
    # Copies, since safetensors refuses layers that share their weights.
    weights = {key: value.cpu().contiguous().clone() for key, value in network.state_dict().items()}
    atomic_write(Path(folder, name), safetensors.torch.save(weights))


def load_weights(folder: str | Path, network: torch.nn.Module, name: str = WEIGHTS_FILE) -> None:
    path, remedy = Path(folder, name), "Copy the whole model folder again."
    try:
        weights = safetensors.torch.load_file(path)
        network.load_state_dict(weights)
    except (MemoryError, OSError, RuntimeError, SafetensorError) as error:
        cause = f"the weights are missing, damaged or not those that {CONFIG_FILE} describes"
        raise InputError(path, cause, remedy) from error
    for key, own in network.state_dict().items():
        # Loading casts to the network's types without a word.
        if own.is_floating_point() != weights[key].is_floating_point() or not own.isfinite().all():
            cause = f"the weights of {key} are NaN, infinite or of the wrong type"
            raise InputError(path, cause, "Copy the model folder again, or train it again.")
