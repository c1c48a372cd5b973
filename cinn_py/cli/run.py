"""`cinn-py run`."""

from typing import Any

import click
import numpy as np

import cinn_py as cinn
from cinn_py.cli import arrays, options, timing


@click.command()
@options.model
@options.sources
@options.build
@options.records
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of random inputs.")
@click.option("--repeats", type=click.IntRange(1), help="How many runs to time.  [default: about a second's worth]")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Save the outputs, by name, as an .npz file.")
def run(model: str, sources: tuple[str, ...], seed: int, repeats: int | None, output: str | None, **build: Any) -> None:
    """Run a Paddle model, and print its outputs and latency.

    MODEL is a folder, a prefix, a .json, .pdmodel or .tar file, or a saved .cinn file. INPUTS are .npy files, in the
    model's order or as NAME=FILE, or .npz files of arrays named after the inputs. Without any, the inputs are random,
    and sized by --shape or the hints. The model is built as `compile` builds it.
    """
    executable, inputs = arrays.executable_and_inputs(model, sources, build, seed)
    results = {spec.name: array for spec, array in zip(executable.outputs, executable(*inputs), strict=True)}
    for spec, array in zip(executable.inputs, inputs, strict=True):
        click.echo(f"{'Input' if sources else 'Random input'} {cinn.TensorSpec(spec.name, array.shape, spec.dtype)}")
    for name, array in results.items():
        click.echo(f"Output {cinn.TensorSpec(name, array.shape, array.dtype.name)}")
        click.echo(np.array2string(array, precision=5, threshold=60, max_line_width=120))
    if output:
        arrays.save(output, results)
    timing.report_latency(executable, inputs, repeats)
