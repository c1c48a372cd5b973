"""`cinn-py quantize`."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import cinn_py as cinn
from cinn_py.cli import options
from cinn_py.cli.arrays import read_inputs
from cinn_py.cli.display import progress_bar
from cinn_py.compiler.samples import Array
from cinn_py.specs import TensorSpec


@click.command()
@options.model
@click.argument("samples", nargs=-1)
@click.option("-o", "--output", type=click.Path(dir_okay=False), required=True, help="The file to write.")
@click.option("--tolerance", default=0.02, show_default=True, help="The relative error allowed in each output.")
@click.option(
    "--weights",
    type=click.Choice(["bfloat16", "float16", "int8", "int4"]),
    help="Narrow only the weights, which needs no samples.",
)
@options.shapes
@options.hints
@options.threads
@options.target
def quantize(
    model: str, samples: Sequence[str], output: str, tolerance: float, weights: str | None, hints: Any, **build: Any
) -> None:
    """Quantise a Paddle model to int8, compile it, and save it.

    SAMPLES are typical inputs: .npy or .npz files, or folders of them. A file holds one sample, or several along its
    first axis.
    """
    program = cinn.load_paddle_model(model)
    given = [sample for path in _files(samples) for sample in _checked_in(path, program.inputs, build["shapes"])]
    with progress_bar("Quantising") as progress, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cinn.QuantizationWarning)
        quantized = cinn.quantize(program, given, tolerance, weights=weights, progress=progress, **build)
    click.echo(quantized.report)
    for warning in caught:
        click.echo(f"Warning: {warning.message}", err=True)
    with progress_bar("Compiling") as progress:
        cinn.compile(quantized, hints=hints, progress=progress, **build).save(output)
    click.echo(f"Wrote {output} ({Path(output).stat().st_size / 1e6:,.2f} MB)")


def _files(paths: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, paths):
        # Hidden files are no samples: macOS leaves a `._x.npy` beside each `x.npy` that it copies.
        if not (files := sorted(path.glob("[!.]*.[nN][pP][yYzZ]")) if path.is_dir() else [path]):
            raise cinn.ArgumentError(f"the folder {path} has no .npy or .npz files; write samples with numpy.save")
        yield from files


def _checked_in(path: Path, specs: Sequence[TensorSpec], shapes: options.Shapes) -> Sequence[Sequence[Array]]:
    """An error names the file, and counts the samples in it."""
    from cinn_py.quantization.samples import checked_samples

    samples = _samples_in(path, specs, shapes)
    try:
        return checked_samples(samples, specs)
    except cinn.CinnError as error:
        raise type(error)(f"{path}: {error}") from None


def _samples_in(path: Path, specs: Sequence[TensorSpec], shapes: options.Shapes) -> Sequence[Sequence[Array]]:
    """The arrays are a stack of samples if they have an extra axis, or a multiple of the model's fixed batch."""
    arrays = read_inputs(specs, [str(path)])
    wanted = [shapes.get(spec.name, spec.shape) for spec in specs]
    if not arrays or len({x.shape[:1] for x in arrays}) > 1 or not arrays[0].ndim:
        return [arrays]
    if all(x.ndim == len(shape) + 1 for x, shape in zip(arrays, wanted, strict=True)):
        return list(zip(*arrays, strict=True))
    count, batch = len(arrays[0]), next(iter(wanted[0]), None)
    if not isinstance(batch, int) or not batch or count % batch:
        return [arrays]
    return [[x[start : start + batch] for x in arrays] for start in range(0, count, batch)]
