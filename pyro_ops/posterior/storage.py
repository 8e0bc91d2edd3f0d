"""The model file: one safetensors file, described in docs/model-file.md."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zlib import crc32

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from pyro_ops.atomic import replacing
from pyro_ops.data import Signature
from pyro_ops.errors import InputError
from pyro_ops.guides import GUIDES, Guide
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import LocationScale
from pyro_ops.models import MODELS, SDEDeepONet, SDENet, Surrogate
from pyro_ops.models.image_networks import image_axes
from pyro_ops.posterior.cautions import interrupted
from pyro_ops.posterior.packing import packed, unpacked
from pyro_ops.predictors import Adjustment

FORMAT, VERSION = "pyro_ops", 3
Sections = dict[str, dict[str, Tensor]]
_BUILDING = threading.RLock()  # constructors use Pyro's global state, so threads load in turn


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    total = crc32(description.encode())
    for name in sorted(tensors):
        total = crc32(tensors[name].numpy().tobytes(), total)
    return f"{total:08x}"


def _class_name(model_class: type) -> str:
    return f"{model_class.__module__}.{model_class.__qualname__}"


def _storable(value: Any) -> Any:
    """What JSON cannot hold is marked, and must be given to `load` again."""
    try:
        return json.loads(json.dumps(value, default=lambda number: number.item()))
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return "custom"


def _described(model: Surrogate) -> dict[str, Any]:
    config = {name: _storable(value) for name, value in (model.arguments | model.config()).items()}
    described: dict[str, Any] = {"kind": model.kind, "config": config}
    if type(model) not in MODELS.values():
        described["class"] = _class_name(type(model))
    if isinstance(model.likelihood, LocationScale):
        described["noise"] = model.likelihood.option
    return described


def require_loadable(model: Surrogate) -> None:
    """Refuse a user's subclass that `load` could not build again, before any time is spent on it."""
    if type(model) in MODELS.values():
        return
    config = _described(model)["config"]
    config |= {name: model.arguments[name] for name, value in config.items() if value == "custom"}
    try:
        type(model)(model.signature, **config)
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"{type(model).__name__} could not be loaded from a file ({error}); its constructor must accept a"
            " Signature in place of the data, and every option in its config(), so pass **options on"
        ) from error


def _subclasses(base: type[Surrogate]) -> Iterator[type[Surrogate]]:
    for subclass in reversed(base.__subclasses__()):  # a notebook's latest definition first
        yield subclass
        yield from _subclasses(subclass)


def _class_of(described: dict[str, Any]) -> type[Surrogate]:
    """A user's class is looked for among those that are defined. A file never causes an import."""
    if (name := described.get("class")) is None:
        return MODELS[described["kind"]]
    defined = list(_subclasses(Surrogate))  # type: ignore[type-abstract]
    # A script's class is in `__main__` when the script runs, and in its own module when it is imported.
    namesakes = [found for found in defined if found.__name__ == name.rpartition(".")[2]]
    exact = [found for found in namesakes if _class_name(found) == name]
    if not exact and len(namesakes) != 1:
        raise InputError(f"its model is a {name}, whose code is not stored; import that class, then load it")
    return (exact or namesakes)[0]


def _from_version_1(state: dict[str, Tensor], model: Surrogate) -> dict[str, Tensor]:
    """The likelihood was called noise, and its prior and floor were constants."""
    constants = model.likelihood.state_dict(prefix="likelihood.")
    return constants | {re.sub(r"^noise\.", "likelihood.", name): tensor for name, tensor in state.items()}


def _from_version_2(sections: Sections, summary: dict[str, Any]) -> Sections:
    """The error model had two coefficients, under the name misfit. An interruption was no caution."""
    if summary.get("interrupted"):
        summary["cautions"] = [*summary.get("cautions", ()), list(interrupted())]
    if misfit := sections.pop("misfit", None):
        sections["adjustment"] = Adjustment.of(excess=misfit["ratio"], constant=misfit["constant"])._asdict()
    return sections | {"error_model": {"alpha_given": torch.tensor("misfit_share" in summary)}}


def _as_stored(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def write(
    path: str | Path, model: Surrogate, guide: Guide, extras: Sections, summary: dict[str, Any]
) -> None:
    with replacing(path) as draft:
        draft.write_bytes(contents(model, guide, extras, summary))


def contents(model: Surrogate, guide: Guide, extras: Sections, summary: dict[str, Any]) -> bytes:
    sections = {"model": model.state_dict(), "guide": guide.state_dict(), **extras}
    tensors = {
        f"{section}/{name}": _as_stored(tensor)
        for section, state in sections.items()
        for name, tensor in state.items()
        if isinstance(tensor, Tensor)  # a user's module may add other things to its state
    }
    tensors = packed(model, tensors)
    parts = {
        "signature": asdict(model.signature),
        "model": _described(model),
        "guide": {"kind": guide.kind, "config": guide.config()},
        "summary": summary,
    }
    description = json.dumps(parts, default=lambda number: number.item())
    header = {"format": FORMAT, "format_version": str(VERSION), "description": description}
    return safetensors.torch.save(tensors, header | {"checksum": _checksum(description, tensors)})


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Whatever goes wrong while a file is rebuilt into a model is the file's fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error}); give a file that `pyro-ops fit` wrote") from error
    except (
        safetensors.SafetensorError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
        AttributeError,
    ) as error:
        raise InputError(
            f"{path} is damaged, or is not a model file ({error});"
            " give a whole file that `pyro-ops fit` wrote, before DATA"
        ) from error


def _header(source: str | Path | bytes) -> dict[str, str]:
    if isinstance(source, bytes):  # safetensors gives the metadata of a file alone
        return json.loads(source[8 : 8 + int.from_bytes(source[:8], "little")])["__metadata__"]
    with safetensors.safe_open(source, "pt") as file:
        return file.metadata() or {}


def read(
    source: str | Path | bytes, modules: dict[str, Any]
) -> tuple[Surrogate, Guide, Sections, dict[str, Any]]:
    header = _header(source)
    if header.get("format") != FORMAT:
        raise InputError("this is not a pyro_ops model; give a file that `pyro-ops fit` wrote")
    if (version := int(header["format_version"])) > VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads up to {VERSION}; upgrade pyro_ops"
        )
    stored = safetensors.torch.load(source if isinstance(source, bytes) else Path(source).read_bytes())
    tensors = unpacked(stored)
    parts = json.loads(header["description"])
    sections: Sections = {"model": {}, "guide": {}}
    for key, tensor in tensors.items():
        section, name = key.split("/", 1)
        sections.setdefault(section, {})[name] = tensor

    signature, config = Signature.from_json(parts["signature"]), parts["model"]["config"]
    has_images = parts["model"]["kind"] == "sde-net" and image_axes(signature)
    if has_images and "model/flow.stem.whitening" not in tensors:
        config["preset"] = config["preset"] or "strided"  # in version 1, every image's default
    needed = {name for name, value in config.items() if value == "custom"}
    if needed != modules.keys():
        arguments = "".join(f", {name}=module" for name in sorted(needed))
        raise InputError(
            f"a user's own module is never stored, and this model has {len(needed) or 'none'};"
            f" load it in Python with pyro_ops.load(path{arguments})"
        )
    build, state = _class_of(parts["model"]), sections.pop("model")
    if issubclass(build, SDENet | SDEDeepONet):
        config.setdefault("solver", "euler")  # the only one in versions 1 and 2
    with _BUILDING, isolated(0, torch.device("cpu")):
        _require_plausible(build, signature, config, modules, parts["guide"]["config"], tensors)
        if header["checksum"] != _checksum(header["description"], stored):
            raise ValueError("its checksum does not match")
        model = build(signature, **(config | modules))
        if "noise" in parts["model"]:
            model = model.with_noise(parts["model"]["noise"])
        _fill(model, _from_version_1(state, model) if version == 1 else state, bool(modules))
        guide = GUIDES[parts["guide"]["kind"]](model, **parts["guide"]["config"])
        _fill(guide, sections.pop("guide"), bool(modules))
    sections = _from_version_2(sections, parts["summary"]) if version <= 2 else sections
    return model, guide, sections, parts["summary"]


def _require_plausible(
    build: type[Surrogate],
    signature: Signature,
    config: dict[str, Any],
    modules: dict[str, Any],
    guide_config: dict[str, Any],
    tensors: dict[str, Tensor],
) -> None:
    """Refuse, before allocating it, a network far larger than the file that is meant to hold it."""
    if modules or build not in MODELS.values():
        return  # the user's own code sets the size, and may not run on the meta device
    with torch.device("meta"):
        outline = build(signature, **config)
    declared = sum(tensor.numel() for tensor in outline.state_dict().values())
    declared += guide_config.get("draws", 1) * sum(
        prior.event_shape.numel() for prior in outline.priors().values()
    )
    held = sum(tensor.numel() for tensor in tensors.values())
    if declared > 100 * held:
        raise ValueError(f"it declares a network of {declared:,} numbers, but holds {held:,}")


def _fill(module: nn.Module, state: dict[str, Tensor], with_own_modules: bool) -> None:
    for name, tensor in state.items():  # some buffers, such as the anchor, exist only after a fit
        owner, _, buffer = name.rpartition(".")
        with suppress(AttributeError):
            if module.get_submodule(owner)._buffers.get(buffer, tensor) is None:
                module.get_submodule(owner).register_buffer(buffer, torch.empty_like(tensor))
    try:
        for name, own in module.state_dict().items() if with_own_modules else ():
            if isinstance(own, Tensor) and own.is_complex() and name in state:
                state[name] = torch.view_as_complex(state[name])
        module.load_state_dict(state)
    except RuntimeError as error:
        if with_own_modules:
            raise InputError(
                f"the module given to load differs from the one that was fitted ({error})"
            ) from error
        raise
