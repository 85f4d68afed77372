"""Where the examples find published models."""

from pathlib import Path


def model_file(model: str, name: str) -> Path:
    """The file `name` of a model, which is a folder or else a name on the Hugging Face Hub."""
    if not Path(model).is_dir():
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(model, name))
    path = Path(model) / name
    if not path.is_file():
        raise SystemExit(f"the folder {model} has no {name}")
    return path
