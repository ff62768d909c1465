"""`laser serve` and `laser flash`."""

from contextlib import suppress
from typing import Any

import click

from . import options


def _parse_settings(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    import tomllib

    from devices.nesting import validate_depth

    table: dict[str, Any] = {}
    for setting in settings:
        try:
            table |= tomllib.loads(setting)
            validate_depth(table, option.name)
        except ValueError, RecursionError:
            raise click.BadParameter(f"{setting!r:.100} is not a name = a number, true, false or a [list]") from None
    return table


def _make_settings_option(flag: str, name: str, help: str) -> Any:
    return click.option(
        flag, name, multiple=True, metavar="NAME=VALUE", callback=_parse_settings, help=f"{help} Repeatable."
    )


@click.command()
@click.option("--scene", required=True, metavar="IMAGE", help="An image file, or 'white' for the calibration target.")
@click.option("--frame-rate", type=float, metavar="HZ", help="Play all frames of the scene's file, in grey, in a loop.")
@click.option("--shape", type=options.SHAPE, default="64x64", show_default=True, help="The shape of the masks.")
@click.option("--colour", is_flag=True, help="Give the detector red, green and blue channels.")
@click.option("--rig", "preset", metavar="NAME", help="projector, dmd or pico. Default: a bright 1 kHz bench.")
@_make_settings_option("--set", "overrides", "Change a parameter of the rig, such as photons=100 or gamma=2.2.")
@_make_settings_option("--fault", "faults", "Add a fault, such as lost=0.0005 or reset_at=[100].")
@options.seed
@click.option("--tcp", type=click.IntRange(0, 65535), metavar="PORT", help="Serve on this loopback port; 0 for any.")
def serve(
    scene: str,
    frame_rate: float | None,
    shape: tuple[int, int],
    colour: bool,
    preset: str | None,
    overrides: dict[str, Any],
    faults: dict[str, Any],
    seed: int,
    tcp: int | None,
) -> None:
    """Run a simulated board on a pty or a TCP port.

    The first line of output is the value for --port. Clients are served one at a time, until Ctrl-C.
    On Windows, use --tcp.
    """
    from dataclasses import asdict

    import numpy as np

    from acquisition.io.images import read_image, read_images
    from devices import config
    from devices.errors import suggest_choice
    from firmware_sim import RIGS, Faults, MovingScene, Rig
    from firmware_sim.bench import SimulatedBench
    from firmware_sim.serving import Server

    class BenchSettings(config.ConfigModel):
        rig: Rig
        faults: Faults

    if preset and preset not in RIGS:
        raise ValueError(f"there is no rig named {preset!r}: {suggest_choice(preset, list(RIGS))}")
    rig = asdict(RIGS[preset] if preset else Rig()) | overrides
    settings = config.validate_config({"rig": rig, "faults": faults}, BenchSettings, "the bench")
    scene_image: Any = (
        np.broadcast_to(1.0, (*shape, 3 if colour else 1)) if scene == "white" else read_image(scene, shape, colour)
    )
    if frame_rate is not None:
        scene_image = MovingScene(read_images(scene, shape).clip(0, 1), frame_rate)
    server = Server(SimulatedBench(scene_image, settings.rig, settings.faults, seed), tcp)
    click.echo(server.port)
    with suppress(KeyboardInterrupt):
        server.run()


@click.command()
@click.option("--port", required=True, help="The Pico's serial port, as `laser ports` lists it.")
@_make_settings_option("--set", "overrides", "Change a pin or a setting, such as rows=32 or monitor=27.")
@click.option("--overwrite", is_flag=True, help="Replace a main.py that another program put on the board.")
@click.option("--stop", is_flag=True, help="Copy nothing; stop the firmware, so that Thonny or mpremote can connect.")
def flash(port: str, overrides: dict[str, Any], overwrite: bool, stop: bool) -> None:
    """Copy the firmware to a Raspberry Pi Pico that runs MicroPython."""
    from devices.board import flashing

    if stop:
        flashing.stop_firmware(port)
    else:
        flashing.flash_firmware(port, overrides, overwrite=overwrite)
        click.echo(f"The firmware is on the board, which is restarting. Next: laser check --port {port}")
