"""`cinn-py demo`."""

import click
import numpy as np

import cinn_py as cinn
from cinn_py.cli import models, options
from cinn_py.cli.running import report_latency
from cinn_py.compiler.samples import Array
from cinn_py.demo import MODEL_PATH, load_samples

_SHADES = " .+#"  # from paper to ink
_SHOWN_DIGITS = (2, 4, 7, 9)


@click.command()
@options.threads
def demo(threads: int | None) -> None:
    """Read handwritten digits with a small trained Paddle CNN."""
    samples = load_samples()
    program = cinn.load_paddle_model(MODEL_PATH)
    count = len(samples.labels)
    click.echo(f"A Paddle CNN reads {count} handwritten digits that it was not trained on.")
    click.echo("Data: E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0\n")

    shapes = {program.inputs[0].name: samples.images.shape}
    executable = models.compiled(program, {"shapes": shapes, "threads": threads})
    (probabilities,) = executable(samples.images)
    shown = [samples.labels.tolist().index(digit) for digit in _SHOWN_DIGITS]
    pictures = map(_picture, samples.images[shown], _SHOWN_DIGITS, probabilities[shown])
    click.echo("\n" + "".join("   ".join(row).rstrip() + "\n" for row in zip(*pictures, strict=True)))

    right = int((probabilities.argmax(axis=1) == samples.labels).sum())
    click.echo(f"Accuracy: {right / count:.1%} ({right} of {count})")
    click.echo(f"Largest difference from Paddle: {np.abs(probabilities - samples.paddle_probabilities).max():.1e}")
    report_latency(executable, [samples.images])


def _picture(image: Array, digit: int, probabilities: Array) -> list[str]:
    """Lines of one width: the digit, and below it what the model reads."""
    levels = np.rint(image[0] * (len(_SHADES) - 1)).astype(int)
    lines = ["".join(2 * _SHADES[level] for level in row) for row in levels]
    return [*lines, f"{digit} read as {probabilities.argmax()}".center(len(lines[0]))]
