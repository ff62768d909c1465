"""The `laser` command. To keep `--help` fast, each command imports its dependencies when it runs."""

import warnings

import click

from . import bench, board, importing, learning, rasters, runs, scenarios, video


class _LaserGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Registration order, which follows the workflow, instead of alphabetical order."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        """Print input and device errors as one line. Any other exception is a bug, and keeps its traceback."""
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit, click.ClickException, BrokenPipeError:
            raise
        except Exception as error:
            from devices import DeviceError

            if not isinstance(error, ValueError | OSError | ImportError | MemoryError | DeviceError):
                raise
            raise click.ClickException(_format_error(error)) from error


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


@click.group(
    "laser", cls=_LaserGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="laser-acquisition")
def main() -> None:
    """Adaptive single-pixel imaging: choose each mask from the readings so far.

    Start with `laser demo`, which needs no files and no hardware. `laser COMMAND --help` explains a command.
    """
    warnings.formatwarning = lambda message, *arguments, **keywords: f"Warning: {message}\n"


for _command in (
    scenarios.demo,
    learning.learn,
    board.serve,
    board.flash,
    bench.ports,
    bench.check,
    bench.calibrate,
    runs.acquire,
    video.video,
    runs.export,
    runs.reconstruct,
    importing.import_,
    runs.report,
    scenarios.run,
    scenarios.paper,
    rasters.denoise,
    rasters.learn_dictionary,
):
    _command.short_help = (_command.help or "").partition("\n")[0]  # click would truncate it
    main.add_command(_command)
